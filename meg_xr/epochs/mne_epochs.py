"""``from_mne``: epochs that were made with MNE, in memory or in -epo.fif files."""

from collections.abc import Mapping, Sequence
from copy import copy
from os import PathLike
from pathlib import Path
from typing import Any

import mne
import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.epochs.array_epochs import check_finite, on_grid
from meg_xr.epochs.assembly import Part, assemble, story_names
from meg_xr.epochs.header import are_apart, compensation_grade, picked_sensors, placed_channels
from meg_xr.epochs.metadata import label_tables, labels_in, normalise
from meg_xr.epochs.raw_epochs import collect_parts, epochs_unit
from meg_xr.epochs.recordings import bads_by_subject, check_bads
from meg_xr.epochs.sessions import chosen_words, session_labels
from meg_xr.errors import InputError
from meg_xr.io.bids import entities, story_name
from meg_xr.io.item_lists import ITEM_LIST
from meg_xr.io.mne_warnings import collected, pass_on
from meg_xr.io.raw import require_fetched
from meg_xr.io.word_file import Reading
from meg_xr.io.word_rows import PAUSES
from meg_xr.io.words import OnError, filter_words, report_error
from meg_xr.scheduling import Unit, run
from meg_xr.schema import SENSOR_CHUNK, check_words
from meg_xr.store import Folder, Location, Output, file_digest
from meg_xr.timelines import by_clock

_BATCH_VALUES = 4_000_000  # read at once, as float64
_DAY = 86_400.0  # s; no epoch starts that long before its recording


class _Source:
    """One Epochs object or file, described without its data."""

    def __init__(
        self, item: Any, story: str, subject: str, reading: Reading, has_words: bool, montage: Any
    ) -> None:
        self.subject, self.session = subject, entities(_bids_name(item)).get("ses", "")
        self.name = str(item) if isinstance(item, Path) else f"The epochs of {subject!r}"
        self.warnings: list[str] = []
        epochs = _open(item, self.warnings)
        if not len(epochs):
            raise InputError(f"{self.name}: every epoch has been dropped. See the drop_log.")
        if epochs.metadata is not None:
            story = story_name(_bids_name(item)) if "task" in entities(_bids_name(item)) else story
            table = normalise(epochs.metadata, reading, f"The metadata of {subject!r}", story)
        elif has_words:
            table = pd.DataFrame(index=epochs.selection)
        else:
            raise InputError(
                f"{self.name}: there is no metadata to say which words these are. Set epochs.metadata to the "
                "word table, or give it as words=."
            )
        onsets = _event_times(epochs)
        # A row per epoch. The index counts events, with those that were dropped.
        self.table = (table if "onset" in table else table.assign(onset=onsets)).set_axis(epochs.selection)
        # EpochsArray numbers the events that it is not given, and those tell no time.
        self.onsets = onsets * np.nan if np.array_equal(epochs.events[:, 0], epochs.selection) else onsets
        self.item: Any = item if isinstance(item, Path) else epochs
        self.info, self.baseline, self.n_events = epochs.info, epochs.baseline, len(epochs.drop_log)
        self.times = on_grid(epochs.times, epochs.info["sfreq"])
        self.channels = placed_channels(epochs.info, montage, self.name, self.warnings)


def from_mne(
    epochs: Any,
    *,
    words: pd.DataFrame | None = None,
    text: str | None = None,
    onset: str | None = None,
    story: str | None = None,
    where: Mapping[str, str] | None = None,
    session: str = "first",
    picks: Sequence[str] | str | None = None,
    bads: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    montage: Any = None,
    out: Location | None = None,
    on_error: OnError = None,
) -> xr.DataArray:
    """Take epochs from MNE as they are, with no further preprocessing.

    Parameters
    ----------
    epochs
        An ``mne.Epochs`` or the path of an -epo.fif file; a list, with one for each subject; or a mapping
        from subjects to one, or to a list of runs. BIDS-style file names give subject, session and story.
    words
        The table from ``read_words`` whose labels to use. It is needed only if the metadata did not come from
        it. Epochs without metadata need a row for each event that they were cut at.
    text, onset, story
        The columns of the metadata to use, where the usual names do not apply.
    where, session, picks, bads, montage, out, on_error
        As in ``make_epochs``. With ``out``, files are converted one by one and the result is lazy.

    Returns
    -------
    Epochs, as from ``make_epochs``.
    """
    if words is not None:
        check_words(words)
    if out is not None:
        Folder.check(out)
    sources = _sources(epochs, Reading(text, onset, story), words is not None, montage, on_error)
    times = _shared_times(sources)
    if words is None:
        words, labels = label_tables([s.table for s in sources], [(s.subject, s.session) for s in sources])
    else:
        labels = [labels_in(words, s.table, s.n_events, s.name) for s in sources]
    stimulus = words[[not PAUSES.fullmatch(str(word)) for word in words["text"]]]
    words = filter_words(stimulus, where)
    check_bads(bads, [(source.subject, source.info["ch_names"]) for source in sources])
    named = bads_by_subject(bads, [source.subject for source in sources])
    units = {}
    chosen = _in_session(sources, labels, stimulus, session)
    for source, own, wanted, label in chosen:
        rows = np.flatnonzero(own.isin(wanted) & own.isin(words.index))
        beside = [other.channels for other, *_ in chosen if _other_system(source, other)]
        if len(rows) and len(sensors := picked_sensors(source.channels, beside, picks, source.name)):
            clocks = _clocks(source, own, stimulus)
            part = _part(source, label, words.loc[own[rows]], sensors, named[source.subject], clocks)
            units[part] = _unit(source, part, rows, out)
    _check_grades(list(units))
    pass_on((source.name, source.warnings) for source, *_ in chosen)
    in_memory = not all(isinstance(source.item, Path) for source in sources)
    results = run(list(units.values()), out, keep_going=True, here=in_memory)
    parts, arrays = collect_parts(list(units), units, results, stimulus, on_error)
    return assemble(parts, arrays, stimulus, times, _settings(sources[0], times, session))


def _sources(
    epochs: Any, reading: Reading, has_words: bool, montage: Any, on_error: OnError
) -> list[_Source]:
    sources = []
    for subject, runs in _by_subject(epochs).items():
        try:
            named = [(run, f"run-{i}" if len(runs) > 1 else "story") for i, run in enumerate(runs, 1)]
            sources += [_Source(*run, subject, reading, has_words, montage) for run in named]
        except InputError as error:
            report_error(on_error, subject, error)
    if not sources:
        raise InputError("There are no epochs to use. Give mne.Epochs or -epo.fif files.")
    return sources


def _by_subject(epochs: Any) -> dict[str, list[Any]]:
    def listed(items: Any) -> list[Any]:
        items = list(items) if isinstance(items, list | tuple) else [items]
        return [Path(i).expanduser().absolute() if isinstance(i, str | PathLike) else i for i in items]

    if isinstance(epochs, Mapping):
        return {str(subject): listed(runs) for subject, runs in epochs.items()}
    items = listed(epochs)
    names = [entities(_bids_name(item)).get("sub") for item in items]
    found: dict[str, list[Any]] = {}
    for i, (item, name) in enumerate(zip(items, names, strict=True)):
        found.setdefault(str(name) if all(names) else f"{i + 1:02d}", []).append(item)
    return found


def _bids_name(item: Any) -> Path:
    """A file's name as BIDS would have it. Epochs in memory have none."""
    return Path(item.name.replace("-epo.fif", "_epo.fif") if isinstance(item, Path) else "")


def _open(item: Any, warned: list[str]) -> Any:
    """Epochs whose drops are settled, without loading their data or changing the user's object."""
    if isinstance(item, mne.BaseEpochs):
        with collected(warned):
            return item if item.preload else item.copy().drop_bad()
    if not isinstance(item, Path):
        raise InputError(f"from_mne takes mne.Epochs or paths of -epo.fif files, not {type(item).__name__}.")
    require_fetched(item)
    try:
        with collected(warned):
            return mne.read_epochs(item, preload=False)
    except Exception as error:  # the reader of a damaged file raises anything
        raise InputError(
            f"MNE cannot read {item} as epochs ({error}). Give a whole -epo.fif file."
        ) from error


def _event_times(epochs: Any) -> np.ndarray:
    """Seconds on the recording's clock.

    Events count the recording's samples, whose rate is not that of decimated epochs. MNE tells it only through
    annotations, whose onsets it gives from each epoch's event.
    """
    with collected([]):
        marked = copy(epochs).set_annotations(mne.Annotations(-_DAY, np.inf, "clock"))
    return np.round([-_DAY - onset for ((onset, _, _),) in marked.get_annotations_per_epoch()], 9) + 0.0


def _clocks(source: _Source, labels: pd.Index, stimulus: pd.DataFrame) -> list[pd.Series]:
    """The epochs' own onsets. MNE forgets those of dropped epochs, so the word table places these."""
    own = pd.Series(source.onsets, labels)[labels.isin(stimulus.index)]
    listed = source.table if ITEM_LIST in stimulus else None
    heard = stimulus[stimulus["story"].isin(stimulus.loc[own.index, "story"])]
    if own.isna().any():
        return by_clock(heard if listed is None else listed.set_axis(labels)[labels.isin(stimulus.index)])
    tables = by_clock(heard)
    if ITEM_LIST in heard:  # the table has one listener's order, so its times hold only within an item
        tables = [table for _, story in heard.groupby("story", sort=False) for table in by_clock(story)]
    placed = [(table + (own.reindex(table.index) - table).ffill().bfill()).dropna() for table in tables]
    onsets = pd.concat([own, *placed])
    return [onsets[~onsets.index.duplicated()]]


def _shared_times(sources: list[_Source]) -> np.ndarray:
    def span(source: _Source) -> str:
        return f"{len(source.times)} times from {source.times[0]:g} to {source.times[-1]:g} s"

    first = sources[0]
    for source in sources:
        if source.times.shape != first.times.shape or not np.allclose(source.times, first.times, 0, 1e-6):
            raise InputError(
                f"{source.name}: {span(source)}, but {first.subject!r} has {span(first)}. "
                "Crop and resample all epochs alike."
            )
    return first.times


def _in_session(
    sources: list[_Source], labels: list[list[str]], stimulus: pd.DataFrame, session: str
) -> list[tuple[_Source, pd.Index, pd.Index, str]]:
    """The sources that ``session=`` asks for: each with its rows' labels, those to use, and its session."""
    indexes = {source: pd.Index(own) for source, own in zip(sources, labels, strict=True)}

    def of_subject(own: list[_Source]) -> list[tuple[_Source, pd.Index, pd.Index, str]]:
        heard = [indexes[source] for source in own]
        sessions = session_labels(
            [s.session for s in own], heard, lambda i, j: not _other_system(own[i], own[j])
        )
        chosen = chosen_words(sessions, heard, stimulus, session, own[0].subject)
        return [(own[i], heard[i], wanted, sessions[i]) for i, wanted in chosen.items()]

    subjects = dict.fromkeys(source.subject for source in sources)
    return [found for name in subjects for found in of_subject([s for s in sources if s.subject == name])]


def _other_system(one: _Source, other: _Source) -> bool:
    return one.subject == other.subject and are_apart(one.channels, other.channels)


def _check_grades(parts: list[Part]) -> None:
    first: dict[str, tuple[int, Part]] = {}
    for part in parts:
        if (grade := compensation_grade(part.sensors)) is not None:
            earlier, other = first.setdefault(part.subject, (grade, part))
            if grade != earlier:
                raise InputError(
                    f"The epochs of {part.subject!r} have gradient compensation of grade {earlier} ({other.file}) "
                    f"and {grade} ({part.file}). Call apply_gradient_compensation before cutting them."
                )


def _part(
    source: _Source,
    session: str,
    words: pd.DataFrame,
    sensors: pd.DataFrame,
    bads: list[str],
    clocks: list[pd.Series],
) -> Part:
    marked = dict.fromkeys(source.info["bads"], "marked bad in the recording")
    marked |= dict.fromkeys(bads, "named in bads")
    return Part(
        source.subject,
        session,
        story_names(words),
        str(source.item) if isinstance(source.item, Path) else "mne.Epochs",
        source.info["sfreq"],
        words.index.tolist(),
        [],
        sensors,
        {name: reason for name, reason in marked.items() if name in sensors.index},
        clocks,
        (source.info["highpass"],) if source.info["highpass"] else (),
        source.channels,
    )


def _unit(source: _Source, part: Part, rows: np.ndarray, out: Location | None) -> Unit:
    item, sensors, bads = source.item, part.sensors.index.tolist(), sorted(part.bads)
    content: Any = None
    if out is not None and isinstance(item, Path):
        # MNE continues a large name-epo.fif in name-epo-1.fif, or in the next BIDS split.
        stem = item.name.removesuffix(".fif").split("split-")[0]
        files = sorted(
            path for path in item.parent.iterdir() if path.name.startswith(stem) and path.is_file()
        )
        content = [file_digest(file, out) for file in files if ".fif" in file.suffixes]
    elif out is not None:
        content = item.get_data(copy=False, verbose="error")
    inputs = {"epochs": content, "rows": rows, "sensors": part.sensors[[]], "bads": bads}
    size = 4 * len(rows) * (len(sensors) + SENSOR_CHUNK) * len(source.times)
    call = (_convert, item, rows, sensors, bads, part.labels, source.name)
    return epochs_unit(call, part, len(source.times), inputs, 2.3 * size + 32 * _BATCH_VALUES)


def _convert(
    item: Any, rows: np.ndarray, sensors: list[str], bads: list[str], labels: list[str], name: str
) -> Output:
    warned: list[str] = []
    epochs = _open(item, []) if isinstance(item, Path) else item
    picks = [epochs.ch_names.index(sensor) for sensor in sensors]
    data = np.empty((len(rows), len(sensors), len(epochs.times)), np.float32)
    step = max(1, _BATCH_VALUES // (len(epochs.ch_names) * len(epochs.times)))
    for start in range(0, len(rows), step):
        try:
            with collected(warned):
                batch = epochs.get_data(item=rows[start : start + step])
        except (ValueError, RuntimeError) as error:
            raise InputError(f"{name} is cut short or damaged ({error}). Save or copy it again.") from error
        if np.iscomplexobj(batch):
            raise InputError(f"{name}: the data are complex. Take their envelope or real part first.")
        data[start : start + step] = batch[:, picks]
    data[:, np.isin(sensors, bads)] = np.nan
    check_finite(data, labels, sensors, name)
    return Output(
        {"data": data}, {"warnings": sorted(set(warned))}, {"data": (len(data), SENSOR_CHUNK, data.shape[2])}
    )


def _settings(source: _Source, times: np.ndarray, session: str) -> dict[str, Any]:
    info = source.info
    return {
        "l_freq": info["highpass"] or None,
        "h_freq": info["lowpass"],
        "tmin": float(times[0]),
        "tmax": float(times[-1]),
        "sfreq": info["sfreq"],
        # MNE records its own baseline, but cannot know of one that was subtracted before it got the data.
        **({"baseline": [float(edge) for edge in source.baseline]} if source.baseline else {}),
        "session": str(session),
        "source": "mne",
    }
