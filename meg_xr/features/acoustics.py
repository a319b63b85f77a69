"""Loudness and mel bands of the stimulus audio around each word."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import NonNegativeInt

from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.features.arrays import as_features, check_count, stand_in, timed
from meg_xr.features.controls import fill_untimed, numbers
from meg_xr.features.kinds import SearchPath, kind, outlining
from meg_xr.schema import check_words

_FLOOR = 1e-10  # -100 dB of full scale, so that silence stays finite
_FRAME = 0.032  # seconds
_MAX_SECONDS = 60.0
_FMAX = 8000.0
_SOUNDS = (".wav", ".flac", ".ogg", ".mp3", ".aiff")


@kind()
def audio(
    words: pd.DataFrame,
    root: SearchPath,
    *,
    n_mels: NonNegativeInt = 8,
    edges: Sequence[float] | None = None,
    sound: str = "sound",
    start: str = "start",
    optional: bool = False,
) -> xr.DataArray:
    """Mean power of the audio during each word, in dB of full scale: overall and in mel bands.

    Parameters
    ----------
    words
        The word table.
    root
        The folder below which the table's ``sound`` paths lie, or the one audio file.
    n_mels
        Mel bands.
    edges
        Measure between these times after onset, such as ``[0, 0.1, 0.2]``, in place of the word's duration.
    sound
        The column that names each word's file.
    start
        The column with each word's onset in that file, in seconds. For a single file, ``onset`` will do.
    optional
        If there is no audio file at all below ``root``, warn and give a column of zeros.
    """
    root = Path(root).expanduser()
    sounds = (file for file in root.rglob("*") if file.suffix.lower() in _SOUNDS and file.is_file())
    if optional and not root.is_file() and not any(sounds):
        warnings.warn(
            f"There is no audio under {root}, so acoustics are not controlled for.", AnalysisWarning, 2
        )
        return as_features(words, np.zeros(len(words)), ["no audio"], kind="audio")
    check_count("n_mels", n_mels, 0, 64)
    files = audio_files(words, root, sound=sound)
    onsets = numbers(words, "onset" if start not in words and root.is_file() else start)
    bounds, suffixes = _intervals(words, edges)
    rate = min(_checked_rate(path, words.index[rows], onsets[rows]) for path, rows in files.items())
    names = [f"{name}{end}" for end in suffixes for name in ["loudness", *(f"mel{n}" for n in range(n_mels))]]
    if outlining(files=files):
        return stand_in(words, len(names), names)
    power = np.full((len(words), len(suffixes), 1 + n_mels), np.nan)
    # The same bands for every file.
    mels = np.linspace(0, 2595 * np.log10(1 + min(_FMAX, rate / 2) / 700), n_mels + 2)
    corners = 700 * (10 ** (mels / 2595) - 1)
    for path, rows in files.items():
        with _opened(path) as file:
            for row in rows:
                samples = np.round((onsets[row] + bounds[row]) * file.samplerate).astype(int)
                power[row] = [_power(file, *pair, corners) for pair in pairwise(samples)]
    decibels = 10 * np.log10(power.reshape(len(words), -1) + _FLOOR)
    return as_features(words, fill_untimed(words, decibels, "The audio"), names, kind="audio")


def _checked_rate(path: Path, labels: pd.Index, onsets: np.ndarray) -> float:
    """The file's sampling rate. Refuses words that start outside it."""
    with _opened(path) as file:
        rate, seconds = file.samplerate, file.frames / file.samplerate
    for row in np.flatnonzero((onsets < 0) | (onsets >= seconds))[:1]:
        raise InputError(
            f"The word {labels[row]} starts at {onsets[row]:g} s, outside {path} "
            f"({seconds:g} s). Give seconds from that file's start."
        )
    return rate


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import soundfile

    try:
        with soundfile.SoundFile(path) as file:
            yield file
    except soundfile.SoundFileError as error:
        raise InputError(
            f"{path} cannot be read as audio ({error}). Fetch it, or convert it to WAV."
        ) from error


def audio_files(
    words: pd.DataFrame, root: str | os.PathLike[str], *, sound: str = "sound"
) -> dict[Path, list[int]]:
    """The audio files that the timed words need, each with its words' row numbers.

    Parameters
    ----------
    words
        The word table.
    root
        The folder below which the table's ``sound`` paths lie, or the one audio file.
    sound
        The column that names each word's file.
    """
    root = Path(root).expanduser()
    check_words(words, ["text", "story"] if root.is_file() else ["text", "story", sound])
    rows = np.flatnonzero(timed(words)).tolist()
    if root.is_file():
        return {root: rows}
    names = [str(name) for name in words[sound].iloc[rows]]
    paths = {name: _locate(root, name) for name in dict.fromkeys(names)}
    files: dict[Path, list[int]] = {}
    for row, name in zip(rows, names, strict=True):
        files.setdefault(paths[name], []).append(row)
    return files


def _locate(root: Path, name: str) -> Path:
    """MEG-MASC writes lw1_0.wav as lw1_0.0.wav in places, and capitalises names that its files do not."""
    relative = Path(name)
    if relative.is_absolute() or ".." in relative.parts:
        raise InputError(f"The sound {name!r} lies outside {root}. Name sounds relative to that folder.")
    spellings = [relative.name.casefold(), re.sub(r"\.0(\.\w+)$", r"\1", relative.name).casefold()]
    if (root / relative).is_file():
        return root / relative
    for folder in (root / relative.parent, root / "stimuli" / relative.parent, root):
        present = {path.name.casefold(): path for path in sorted(folder.glob("*")) if path.is_file()}
        for spelling in spellings:
            if spelling in present:
                return present[spelling]
    raise InputError(f"The sound {name!r} is not under {root}. Fetch the stimuli, or leave out the audio.")


def _intervals(words: pd.DataFrame, edges: Sequence[float] | None) -> tuple[np.ndarray, list[str]]:
    """(word, edge) in seconds after onset, and a suffix for each interval's names."""
    if edges is None:
        if "duration" not in words:
            raise InputError("The word table has no 'duration'. Give intervals, such as edges=(0, 0.3).")
        durations = numbers(words, "duration")
        for row in np.flatnonzero((durations < 0) | (durations > _MAX_SECONDS))[:1]:
            raise InputError(
                f"The word {words.index[row]} lasts {durations[row]:g} s. Give durations in seconds."
            )
        return np.outer(durations.clip(_FRAME), [0, 1]), [""]
    if np.ndim(edges) != 1 or not 2 <= len(edges) <= 101 or not (np.diff(edges) > 0).all():
        raise InputError(f"edges must be 2 to 101 rising times, such as (0, 0.1, 0.2), not {edges!r}.")
    if np.abs(edges).max() > _MAX_SECONDS:
        raise InputError(f"edges must be seconds within {_MAX_SECONDS:g} of the onset, not {edges!r}.")
    return np.tile(edges, (len(words), 1)), [f"@{edge:g}" for edge in edges[:-1]]


def _power(file: Any, first: int, stop: int, corners: np.ndarray) -> np.ndarray:
    """Mean square of these samples, then its part under each triangular filter. Beyond the file is silence."""
    from scipy.signal import welch

    signal = np.zeros(max(stop - first, 2))
    file.seek(min(max(first, 0), file.frames))
    read = file.read(max(stop - max(first, 0), 0), always_2d=True).mean(axis=1)
    signal[max(-first, 0) :][: len(read)] = read
    size = round(_FRAME * file.samplerate)
    hertz, density = welch(signal, file.samplerate, nperseg=min(size, len(signal)), nfft=size, detrend=False)
    bands = [np.interp(hertz, corners[n : n + 3], [0, 1, 0]) @ density for n in range(len(corners) - 2)]
    return np.array([np.mean(signal**2), *np.multiply(bands, hertz[1])])
