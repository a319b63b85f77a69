"""The truth that is kept with simulated data."""

import json
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.simulate.responses import Simulation

TRUTH_FILE = "code/truth.json"


def truth(source: xr.DataArray | str | PathLike[str]) -> xr.Dataset:
    """What was planted in simulated epochs or a simulated BIDS folder.

    Parameters
    ----------
    source
        What ``simulate.epochs`` returned, or the folder that ``simulate.bids`` wrote.

    Returns
    -------
    Along ``effect``: ``peak_sensor``, ``latency``, ``width``, ``strength``, each word's ``amplitude`` (mean
    0, variance 1) and each subject's ``gain``.
    """
    if isinstance(source, xr.DataArray):
        if "truth" not in source.attrs:
            raise InputError(
                "These epochs hold no truth. Give what simulate.epochs returned, or a simulated folder."
            )
        text = source.attrs["truth"]
    elif (file := Path(source) / TRUTH_FILE).is_file():
        text = file.read_text(encoding="utf-8")
    else:
        raise InputError(f"{file} does not exist. Give a folder that simulate.bids has finished writing.")
    record = json.loads(text)
    labels = {dim: record.pop(dim) for dim in ("word", "subject")}
    planted = xr.Dataset({name: ("effect", values) for name, values in record["effects"].items()}, labels)
    for name, dim in (("amplitude", "word"), ("gain", "subject")):
        planted[name] = ("effect", dim), np.reshape(record[name], (-1, len(labels[dim])))
    return planted


def truth_json(simulation: Simulation) -> str:
    effects, count = simulation.effects, len(simulation.effects)
    settings = {name: [float(getattr(e, name)) for e in effects] for name in ("latency", "width", "strength")}
    record = {
        "effects": {"peak_sensor": _peak_sensors(simulation), **settings},
        "subject": simulation.subjects,
        "gain": simulation.gains.T[:count].tolist(),
        "word": simulation.words.index.tolist(),
        "amplitude": [response.amplitudes.round(6).tolist() for response in simulation.responses[:count]],
    }
    return json.dumps(record)


def description(simulation: Simulation) -> str:
    """One sentence for figures and reports."""
    effects = [
        f"an effect at {sensor}, {1000 * effect.latency:g} ms, of strength {effect.strength:g}"
        for effect, sensor in zip(simulation.effects, _peak_sensors(simulation), strict=True)
    ]
    return f"Simulated MEG with {'; '.join(effects) or 'no effect planted'}."


def _peak_sensors(simulation: Simulation) -> list[str]:
    return [
        simulation.sensors.names[simulation.sensors.locate(effect.place)] for effect in simulation.effects
    ]
