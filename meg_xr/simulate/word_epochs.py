"""Epochs cut from a simulated continuous signal, with no recording in between."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from os import PathLike
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.epochs.assembly import Part, word_coords
from meg_xr.errors import InputError
from meg_xr.io.sensors import sensor_coords
from meg_xr.schema import EPOCH_DIMS, SENSOR_CHUNK, text
from meg_xr.simulate.effects import Effect
from meg_xr.simulate.ground_truth import description, truth_json
from meg_xr.simulate.noise import NOISES, noise_chunks
from meg_xr.simulate.responses import COMMON, MISSING, NOISE, NOISE_LEVEL, Simulation, check_size, plant
from meg_xr.store import open_local_dataset, write_dataset
from meg_xr.timelines import Timeline, as_attribute

_STORED_DIMS = ("subject", "session", "word", "sensor", "time")
_MARGIN = 5.0  # s between stories, beyond the reach of any response


def epochs(
    words: pd.DataFrame,
    effects: Effect | Sequence[Effect] = (),
    *,
    subjects: int = 1,
    sessions: int = 1,
    n_sensors: int = 208,
    tmin: float = -0.2,
    tmax: float = 0.6,
    sfreq: float = 100.0,
    noise: str = "1/f",
    overlap: bool = True,
    evoked_overlap: bool = False,
    baseline: tuple[float | None, float | None] | None = None,
    missing: float = 0.0,
    seed: int = 0,
    out: str | PathLike[str] | None = None,
) -> xr.DataArray:
    """Simulate epochs (word, sensor, time, subject) in teslas, as ``make_epochs`` would return them.

    They are cut from a continuous signal, so neighbouring epochs share samples.

    Parameters
    ----------
    words
        A word table with ``text``, ``onset`` and ``story``, such as ``stories()``.
    effects
        The responses to plant: an ``Effect``, or a list of them.
    subjects, sessions
        How many of each. Several sessions add a ``session`` dimension, with the same responses and fresh noise.
    n_sensors
        How many of the 208 KIT sensors, spread evenly over the head.
    tmin, tmax, sfreq, baseline
        As in ``make_epochs``. Onsets are rounded to ``sfreq``.
    noise
        One of ``NOISES``: "1/f", "correlated", "drifting", "heavy-tailed", "skewed" or "white".
    overlap
        With False, an epoch holds the effects of its own word alone. The noise still overlaps.
    evoked_overlap
        Let the response that all words share spill into neighbouring epochs, where word timing predicts it.
        Otherwise it is the same in every epoch, so nothing but the ``effects`` can be predicted.
    missing
        The share of words that each subject lacks.
    seed
        The same seed gives the same data.
    out
        A zarr store to write the epochs to. They are then returned lazily.

    Returns
    -------
    Epochs, from which ``truth`` reads what was planted.
    """
    if noise not in NOISES:
        raise InputError(f"Unknown noise {noise!r}. Give one of {list(NOISES)}.")
    if not 0 <= missing < 1:
        raise InputError(f"missing is a share of the words, from 0 to below 1, not {missing}.")
    if not (sfreq >= 2 and -60 <= tmin <= tmax <= 60):
        raise InputError(
            f"Cannot cut epochs from {tmin} to {tmax} s at {sfreq} Hz. "
            "Give -60 <= tmin <= tmax <= 60 in seconds, and an sfreq of at least 2."
        )
    simulation = plant(words, effects, subjects, sessions, n_sensors, seed, filtered=False)
    offsets = np.arange(round(tmin * sfreq), round(tmax * sfreq) + 1)
    onsets, n_samples = _timeline(words, offsets, sfreq)
    check_size(n_samples, n_sensors, sfreq)
    overlaps = [overlap] * len(simulation.effects) + [evoked_overlap] * len(COMMON)
    sources = _epoched_sources(simulation, onsets, offsets, n_samples, sfreq, overlaps)
    window = _baseline_window(baseline, offsets / sfreq)
    cutter = _Cutter(simulation, noise, onsets + offsets[0], n_samples, sfreq, sources, window, missing)

    shape = (subjects, sessions, len(words), n_sensors, len(offsets))
    settings = {
        "l_freq": 0.5,
        "h_freq": min(30.0, sfreq / 2),
        "tmin": tmin,
        "tmax": tmax,
        "sfreq": sfreq,
        "baseline": baseline,
    }
    attrs = {
        "simulated": description(simulation),
        "truth": truth_json(simulation),
        "inventory": json.dumps(list(_inventory(cutter, sessions))),
        "preprocessing": json.dumps(settings | {"clip": None, "session": "all" if sessions > 1 else "first"}),
    }
    # Only the noise is band-limited. The responses pass no filter, so there is none to undo.
    clock = pd.Series(onsets / sfreq, words.index)
    timelines = [Timeline(name, str(n), clock) for name in simulation.subjects for n in range(sessions)]
    attrs |= as_attribute(timelines, words, overlap=overlap or evoked_overlap)
    data = _in_memory(cutter, shape) if out is None else _lazy(cutter, shape)
    array = xr.DataArray(data, _coords(simulation, offsets / sfreq, sessions), _STORED_DIMS, "epochs", attrs)
    if sessions == 1:
        array = array.squeeze("session", drop=True)
    if out is not None:
        write_dataset(array.to_dataset(), out)
        array = open_local_dataset(out)["epochs"].assign_coords(array.coords)
    return array.transpose(*EPOCH_DIMS, ...)


@dataclass(frozen=True)
class _Cutter:
    simulation: Simulation
    noise: str
    starts: np.ndarray  # each epoch's first sample
    n_samples: int
    sfreq: float
    sources: np.ndarray  # (word, response, time)
    baseline: np.ndarray | None
    missing: float

    def lacking(self, subject: int) -> np.ndarray:
        rng = np.random.default_rng([self.simulation.seed, MISSING, subject])
        return np.sort(rng.permutation(len(self.starts))[: int(self.missing * len(self.starts))])

    def cut(self, subject: int, session: int, chunks: range) -> Iterator[np.ndarray]:
        """Yield (word, sensor, time) for each chunk of sensors."""
        simulation, seed = self.simulation, (self.simulation.seed, NOISE, subject, session)
        noises = noise_chunks(
            self.noise, simulation.sensors, chunks, self.n_samples, self.sfreq, filtered=True, seed=seed
        )
        for chunk, noise in zip(chunks, noises, strict=True):
            data = simulation.mixing(subject)[chunk * SENSOR_CHUNK :][:SENSOR_CHUNK] @ self.sources
            windows = np.lib.stride_tricks.sliding_window_view(noise, data.shape[2], axis=1)
            data += windows.transpose(1, 0, 2)[self.starts]
            if self.baseline is not None:
                data -= data[..., self.baseline].mean(-1, keepdims=True)
            data *= NOISE_LEVEL
            data[self.lacking(subject)] = np.nan
            yield data

    def block(self, block_id: tuple[int, ...]) -> np.ndarray:
        subject, session, _, chunk, _ = block_id
        return next(self.cut(subject, session, range(chunk, chunk + 1)))[None, None]


def _timeline(words: pd.DataFrame, offsets: np.ndarray, sfreq: float) -> tuple[np.ndarray, int]:
    """Lay the stories end to end. Returns each word's sample, and the number of samples."""
    margin = round(_MARGIN * sfreq) + 2 * int(np.abs(offsets).max())
    onsets = np.round(words["onset"].to_numpy(float) * sfreq).astype(np.int64)
    end = margin
    for rows in words.groupby("story", sort=False, dropna=False).indices.values():
        onsets[rows] += end - onsets[rows].min()
        end = int(onsets[rows].max()) + margin
    return onsets, end


def _epoched_sources(
    simulation: Simulation,
    onsets: np.ndarray,
    offsets: np.ndarray,
    n_samples: int,
    sfreq: float,
    overlaps: list[bool],
) -> np.ndarray:
    sources = simulation.sources(slice(None), onsets, n_samples, sfreq)[:, onsets[:, None] + offsets]
    for source, response, overlap in zip(sources, simulation.responses, overlaps, strict=True):
        if not overlap:
            source[:] = np.outer(response.amplitudes, response.waveform(offsets / sfreq))
    sources[np.abs(sources) < 1e-12] = 0  # a Gaussian's tails would be slow, subnormal float32
    return np.ascontiguousarray(sources.transpose(1, 0, 2))


def _baseline_window(
    baseline: tuple[float | None, float | None] | None, times: np.ndarray
) -> np.ndarray | None:
    if baseline is None:
        return None
    if np.shape(np.array(baseline, object)) != (2,):
        raise InputError(f"baseline must be None or (start, end) in seconds, not {baseline!r}.")
    start, end = baseline
    window = (times >= (-np.inf if start is None else start)) & (times <= (np.inf if end is None else end))
    if not window.any():
        raise InputError(
            f"The baseline {baseline} holds no sample of the epoch, {times[0]} to {times[-1]} s."
        )
    return window


def _in_memory(cutter: _Cutter, shape: tuple[int, ...]) -> np.ndarray:
    data = np.empty(shape, np.float32)
    starts = range(0, shape[3], SENSOR_CHUNK)
    for subject, session in np.ndindex(shape[:2]):
        for start, chunk in zip(starts, cutter.cut(subject, session, range(len(starts))), strict=True):
            data[subject, session, :, start : start + SENSOR_CHUNK] = chunk
    return data


def _lazy(cutter: _Cutter, shape: tuple[int, ...]) -> Any:
    chunks = da.core.normalize_chunks((1, 1, -1, SENSOR_CHUNK, -1), shape)
    return da.map_blocks(cutter.block, chunks=chunks, meta=np.empty((0,) * 5, np.float32))


def _coords(simulation: Simulation, times: np.ndarray, sessions: int) -> dict[str, Any]:
    labels = {"time": times, "subject": text(simulation.subjects), "session": text(range(sessions))}
    return word_coords(simulation.words) | sensor_coords(simulation.sensors.info(100.0)) | labels


def _inventory(cutter: _Cutter, sessions: int) -> Iterator[dict[str, Any]]:
    words, sensors = cutter.simulation.words, pd.DataFrame()
    stories = {story: own.index.tolist() for story, own in words["text"].groupby(words["story"], sort=False)}
    for number, subject in enumerate(cutter.simulation.subjects):
        dropped: dict[Any, list[dict[str, str]]] = {story: [] for story in stories}
        for label, word, story in words[["text", "story"]].iloc[cutter.lacking(number)].itertuples():
            dropped[story].append({"word": label, "text": word, "reason": "simulated as missing"})
        for session, story in product(map(str, range(sessions)), stories):
            place = (subject, session, story, "", cutter.sfreq)
            yield Part(*place, stories[story], dropped[story], sensors, {}, [], ()).inventory()
