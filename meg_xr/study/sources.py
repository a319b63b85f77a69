"""The words and epochs of a study, from whichever kind of data it names."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import meg_xr as mx
from meg_xr.encoding.responses import standard_epochs
from meg_xr.epochs import list_recordings
from meg_xr.errors import InputError
from meg_xr.io.bids import select
from meg_xr.io.words import filter_words
from meg_xr.schema import coords_on
from meg_xr.store import open_local_dataset
from meg_xr.study.options import Study

_READING = {"text", "onset", "story", "tier", "unit", "decimal", "where"}
_SENSORS = {"picks", "bads", "montage"}


@dataclass
class Extent:
    """How large the data are."""

    subjects: list[str]
    n_sensors: int
    n_times: int
    n_sessions: int = 1
    recordings: list[Any] = field(default_factory=list)


@dataclass
class Source(ABC):
    """``on_error`` hears of each subject who is left out for a bad recording."""

    study: Study
    on_error: Callable[[str, Exception], None] | None

    def _options(self, names: set[str]) -> dict[str, Any]:
        return self.study.data.model_dump(include=names)

    @abstractmethod
    def _table(self) -> pd.DataFrame: ...

    @abstractmethod
    def epochs(self, session: str) -> xr.DataArray: ...

    def extent(self) -> Extent:
        epochs = standard_epochs(self.epochs(self.study.data.session))
        _, _, n_sessions, n_sensors, n_times = epochs.shape
        return Extent([str(name) for name in epochs.subject.values], n_sensors, n_times, n_sessions)

    def words(self) -> pd.DataFrame:
        """The table that features are computed from."""
        words, transcripts = self._table(), self.study.data.transcripts
        return words if transcripts is None else mx.features.align_transcripts(words, transcripts)

    def scored(self, words: pd.DataFrame) -> pd.DataFrame:
        timed = words[words["timed"]] if self.study.data.transcripts else words
        return filter_words(timed, self.study.data.score)

    def scored_epochs(self, words: pd.DataFrame, session: str) -> xr.DataArray:
        epochs = self.epochs(session)
        if self.study.data.score is None:
            return epochs
        return epochs.isel(word=epochs.indexes["word"].isin(self.scored(words).index))


class _Raw(Source):
    def _root(self) -> Any:
        data = self.study.data
        return data.bids or [mx.Recording(**one.model_dump()) for one in data.recordings or []]

    def _settings(self, session: str) -> dict[str, Any]:
        options = (
            self._options(_READING | _SENSORS | {"subjects", "tasks"}) | self.study.preprocessing.model_dump()
        )
        return options | {"session": session, "on_error": self.on_error}

    def _table(self) -> pd.DataFrame:
        # All subjects' words give context, so that adding a subject changes no feature. Unreadable events
        # are reported with their recordings, if the study uses those.
        return mx.read_words(self._root(), on_error=lambda *_: None, **self._options(_READING | {"tasks"}))

    def epochs(self, session: str) -> xr.DataArray:
        return mx.make_epochs(self._root(), out=self.study.out, **self._settings(session))

    def extent(self) -> Extent:
        session = self.study.data.session
        found = list_recordings(
            self._root(), **self._settings("all" if self.study.encoding.ceiling else session)
        )
        if not found:
            raise InputError("No subject is left: each has a recording that cannot be used.")
        subjects = list(dict.fromkeys(one.subject for one in found))
        n_sessions = len({one.session for one in found}) if session == "all" else 1
        return Extent(subjects, max(one.n_sensors for one in found), found[0].n_times, n_sessions, found)


def _word_table(epochs: xr.DataArray) -> pd.DataFrame:
    columns = {name: coord.values.tolist() for name, coord in coords_on(epochs, "word").items()}
    return pd.DataFrame(columns).set_index("word")


class _Epoched(Source):
    """The words are the epochs' own, unless the study names a table."""

    def _given_words(self) -> pd.DataFrame | None:
        files = self.study.data.words
        return (
            None
            if files is None
            else mx.read_words(files[0] if len(files) == 1 else files, **self._options(_READING))
        )

    def _table(self) -> pd.DataFrame:
        if (words := self._given_words()) is not None:
            return words
        return _word_table(self.epochs(self.study.data.session))

    def _of_subjects(self, epochs: xr.DataArray) -> xr.DataArray:
        labels = [str(label) for label in epochs.subject.values]
        chosen = select(labels, self.study.data.subjects, "subject", "sub-")
        return epochs if chosen == labels else epochs.isel(subject=[labels.index(label) for label in chosen])


@dataclass
class _Fif(_Epoched):
    out: str | None = None
    _read: dict[str, xr.DataArray] = field(default_factory=dict)

    def epochs(self, session: str) -> xr.DataArray:
        if session not in self._read:
            words = self._given_words()
            options = self._options(
                _SENSORS | ({"text", "onset", "story", "where"} if words is None else set())
            )
            files = self.study.data.epochs
            epochs = mx.from_mne(
                files, words=words, session=session, out=self.out, on_error=self.on_error, **options
            )
            self._read[session] = self._of_subjects(epochs)
        return self._read[session]


@dataclass
class _Zarr(_Epoched):
    path: Path

    def epochs(self, session: str) -> xr.DataArray:
        if unused := self.study.data.model_fields_set & (_SENSORS | {"tasks"}):
            raise InputError(f"data.{min(unused)} does not apply to the zarr store {self.path}.")
        try:
            epochs = open_local_dataset(self.path)["epochs"]
        except InputError:
            raise
        except (OSError, KeyError, ValueError) as error:
            raise InputError(
                f"{self.path} is not a zarr store with a variable 'epochs' ({error})."
            ) from error
        if self.study.data.where:
            epochs = epochs.sel(word=filter_words(_word_table(epochs), self.study.data.where).index)
        if "session" in epochs.dims and session == "mean":
            epochs = epochs.mean("session", keep_attrs=True)
        elif "session" in epochs.dims and session != "all":
            labels = [str(label) for label in epochs.session.values]
            label = labels[0] if session == "first" else select(labels, session, "session", "ses-")[0]
            epochs = epochs.isel(session=labels.index(label), drop=True)
        return self._of_subjects(epochs)


def open_source(study: Study, on_error: Callable[[str, Exception], None] | None, *, write: bool) -> Source:
    """Unless ``write`` is set, looking at the source leaves nothing in the output folder."""
    files = study.data.epochs
    if files is None:
        return _Raw(study, on_error)
    if isinstance(files, list) and len(files) == 1 and (files[0].is_dir() or files[0].suffix == ".zarr"):
        return _Zarr(study, on_error, files[0])
    return _Fif(study, on_error, study.out if write else None)
