"""``from_array``: epochs from plain arrays."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import mne
import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.epochs.assembly import Part, assemble, story_names
from meg_xr.epochs.metadata import label_tables, normalise
from meg_xr.errors import InputError
from meg_xr.io.bids import as_list
from meg_xr.io.layout import POSITION
from meg_xr.io.sensors import sample_rate, sensor_table
from meg_xr.io.word_file import LABEL, Reading
from meg_xr.schema import EPOCH_DIMS
from meg_xr.timelines import by_clock


def from_array(
    data: Any,
    words: Any,
    *,
    dims: Sequence[str] | None = None,
    times: Sequence[float] | None = None,
    sfreq: float | None = None,
    tmin: float | None = None,
    sensors: Any = None,
    sensor_type: Sequence[str] | str = "misc",
    positions: Any = None,
    subjects: Sequence[str] | None = None,
    text: str | None = None,
    onset: str | None = None,
    story: str | None = None,
    l_freq: float | None = None,
) -> xr.DataArray:
    """Label an array of responses as epochs.

    Parameters
    ----------
    data
        (word, sensor, time) or (word, sensor, time, subject), or a mapping from subjects to arrays. An epoch
        or a sensor that a subject lacks is all NaN.
    words
        A row for each word of ``data``: the table from ``read_words``, any table with a column of text, or a
        list of strings. Where ``data`` is a mapping, this may be one too.
    dims
        The axes of ``data``, if they differ: ("word", "subject") is one value per word and subject.
    times, sfreq, tmin
        The times in seconds from word onset, or their rate and the first of them.
    sensors, sensor_type, positions
        Names, or an ``mne.Info``; MNE's channel types; (sensor, 3) in metres, with x right and y forward.
        Intracranial contacts of several patients get their patient's name, as in "01:G1".
    subjects
        Names along the subject axis; by default "01", "02", ...
    text, onset, story
        The columns of ``words`` to use, where the usual names do not apply.
    l_freq
        The high-pass edge in Hz that the data were filtered with, so that deconvolution can undo its lobes.
        By default, that of an ``mne.Info`` given as ``sensors``. Nothing is filtered here.

    Returns
    -------
    Epochs, as from ``make_epochs``.
    """
    info = sensors if isinstance(sensors, Mapping) else {"highpass": None, "bads": []}
    l_freq = (info["highpass"] or None) if l_freq is None else l_freq
    if l_freq is not None and not (isinstance(l_freq, Real) and 0 < float(l_freq) < np.inf):
        raise InputError(f"l_freq must be the high-pass edge in Hz, or None, not {l_freq!r}.")
    arrays = _by_subject(data, dims, subjects)
    shape = next(iter(arrays.values())).shape[1:]
    grid = _times(shape[1], times, sfreq, tmin)
    channels = _sensors(shape[0], sensors, sensor_type, positions)
    tables = [_table(words, name, len(array), Reading(text, onset, story)) for name, array in arrays.items()]
    stimulus, labels = label_tables(tables, list(arrays))
    bads = dict.fromkeys(info["bads"], "marked bad in the recording")
    rate, edges = sfreq or sample_rate(grid), (float(l_freq),) if l_freq else ()
    parts = {}
    for (name, array), table, own in zip(arrays.items(), tables, labels, strict=True):
        if array.shape[1:] != shape:
            raise InputError(
                f"The data of {name!r} have (sensor, time) {array.shape[1:]}; others have {shape}."
            )
        has_word, has_sensor = check_finite(array, own, channels.index.tolist(), f"The data of {name!r}")
        heard = table.set_axis(own)
        marked = dict.fromkeys(channels.index[~has_sensor], "all NaN") | bads
        stories, kept = story_names(stimulus.loc[own]), heard.index[has_word].tolist()
        part = Part(name, "1", stories, "array", rate, kept, [], channels, marked, by_clock(heard), edges)
        part.drop(dict.fromkeys(heard.index[~has_word], "all NaN"), heard)
        parts[part] = array if has_word.all() else array[has_word]
    settings = {"l_freq": l_freq and float(l_freq)}  # what else was done to an array is not known
    span = {"tmin": float(grid[0]), "tmax": float(grid[-1]), "sfreq": rate}
    return assemble(
        list(parts), parts, stimulus, grid, {**settings, **span, "session": "first", "source": "array"}
    )


def _by_subject(
    data: Any, dims: Sequence[str] | None, subjects: Sequence[str] | None
) -> dict[str, np.ndarray]:
    """Each subject's (word, sensor, time) array."""
    if isinstance(data, Mapping):
        if not data or subjects is not None:
            raise InputError("A mapping names the subjects itself, and needs at least one.")
        return {n: a for name, own in data.items() for n, a in _by_subject(own, dims, [name]).items()}
    array = np.ma.filled(data.astype(float), np.nan) if np.ma.isMaskedArray(data) else np.asarray(data)
    if array.dtype.kind not in "fiub" or not array.size:
        raise InputError(f"data must be an array of real numbers, not {array.dtype} of shape {array.shape}.")
    axes = tuple(dims or getattr(data, "dims", None) or (EPOCH_DIMS[: array.ndim] if array.ndim != 2 else ()))
    if not (len(set(axes)) == len(axes) == array.ndim and {"word"} <= set(axes) <= set(EPOCH_DIMS)):
        raise InputError(
            f"Name the {array.ndim} axes of data with dims=, from {EPOCH_DIMS}, "
            "as in dims=('word', 'subject')."
        )
    whole = xr.DataArray(array, dims=axes).expand_dims([dim for dim in EPOCH_DIMS if dim not in axes])
    count = whole.sizes["subject"]
    names = _names([f"{i + 1:02d}" for i in range(count)] if subjects is None else subjects, count, "subject")
    return dict(zip(names, whole.transpose("subject", "word", "sensor", "time").values, strict=True))


def _names(given: Any, count: int, dim: str) -> list[str]:
    names = [str(name) for name in as_list(given)]
    if len(names) != count or len(set(names)) != count:
        raise InputError(
            f"data has {count} along {dim!r}, and {dim}s= has {len(set(names))} different names."
        )
    return names


def _table(words: Any, subject: str, count: int, reading: Reading) -> pd.DataFrame:
    if isinstance(words, Mapping):
        words = {str(name): own for name, own in words.items()}.get(subject)
    if isinstance(words, str) or not hasattr(words, "__len__"):
        raise InputError(f"Give the words of {subject!r} as a table, such as read_words returns, or a list.")
    table = words if isinstance(words, pd.DataFrame) else pd.DataFrame({"text": list(words)})
    if len(table) != count:
        raise InputError(
            f"The data of {subject!r} have {count} words, but the word table has {len(table)} rows."
        )
    table = normalise(table, reading, "The word table", "story").reset_index(drop=True)
    return table.astype({LABEL: str}) if LABEL in table else table


def _times(count: int, times: Sequence[float] | None, sfreq: float | None, tmin: float | None) -> np.ndarray:
    if times is None and sfreq is not None and tmin is not None and sfreq > 0:
        return on_grid(tmin + np.arange(count) / sfreq, sfreq)
    if times is None and count > 1:
        raise InputError("Say when the samples are: give times=, or sfreq= and tmin=, in seconds from onset.")
    grid = np.atleast_1d(np.asarray([tmin or 0.0] if times is None else times, dtype=float))
    if grid.shape != (count,) or not np.isfinite(grid).all() or (np.diff(grid) <= 0).any():
        raise InputError(f"times must be {count} increasing numbers, one for each sample of data.")
    if np.abs(grid).max() > 60:
        raise InputError(f"times reach {np.abs(grid).max():g}, which seem to be milliseconds. Give seconds.")
    return on_grid(grid, sample_rate(grid)) if count > 1 else grid


def on_grid(times: np.ndarray, sfreq: float) -> np.ndarray:
    """The same times as whole samples over the rate, if they are that: labels align on exact equality."""
    steps = np.round(times * sfreq)
    return steps / sfreq + 0.0 if np.allclose(steps, times * sfreq, rtol=0, atol=1e-4) else np.array(times)


def _sensors(count: int, sensors: Any, kinds: Sequence[str] | str, positions: Any) -> pd.DataFrame:
    if isinstance(sensors, mne.Info):
        _names(sensors["ch_names"], count, "sensor")
    else:
        names = _names(
            [f"S{i + 1:03d}" for i in range(count)] if sensors is None else sensors, count, "sensor"
        )
        try:
            sensors = mne.create_info(names, 1.0, kinds if isinstance(kinds, str) else list(kinds))
        except (KeyError, ValueError) as error:
            raise InputError(f"sensor_type must be one of MNE's types, or one per sensor: {error}") from None
    table = sensor_table(sensors)
    if positions is not None:
        xyz = np.asarray(positions, dtype=float)
        if xyz.shape != (count, 3) or np.nanmax(np.abs(xyz)) > 1:
            raise InputError(f"positions must be ({count}, 3) coordinates in metres; got shape {xyz.shape}.")
        table[list(POSITION)] = xyz
    return table


def check_finite(
    data: np.ndarray, labels: Sequence[str], sensors: Sequence[str], name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Which words and sensors (word, sensor, time) ``data`` has. Only whole ones may be NaN."""
    absent, finite = np.isnan(data).all(axis=2), np.isfinite(data).all(axis=2)
    has_word, has_sensor = ~absent.all(axis=1), ~absent.all(axis=0)
    if not has_word.any():
        raise InputError(f"{name}: every value is NaN.")
    if len(wrong := np.argwhere(~finite & has_word[:, None] & has_sensor)):
        raise InputError(
            f"{name}: the word {labels[wrong[0, 0]]} has NaN or infinite values at the sensor "
            f"{sensors[wrong[0, 1]]!r}. Repair them, or drop that whole epoch or sensor."
        )
    return has_word, has_sensor
