"""The words and epochs of a study, from whichever kind of data it names."""

from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import meg_xr as mx
from meg_xr.epochs.raw_epochs import plan_epochs
from meg_xr.epochs.recordings import Selection
from meg_xr.epochs.settings import Preprocessing
from meg_xr.errors import InputError
from meg_xr.io.bids import select
from meg_xr.io.word_file import Reading
from meg_xr.io.words import OnError, filter_words
from meg_xr.scheduling import Work
from meg_xr.schema import coords_on
from meg_xr.store import open_local_dataset
from meg_xr.study.options import Study

_READING = {field.name for field in fields(Reading)}
_SELECTION = {field.name for field in fields(Selection)}
_SENSORS = {"picks", "bads", "montage"}


def _word_table(epochs: xr.DataArray) -> pd.DataFrame:
    columns = {name: coord.values.tolist() for name, coord in coords_on(epochs, "word").items()}
    return pd.DataFrame(columns).set_index("word")


class Source:
    """``on_error`` hears of each subject who is left out for a bad recording. Only ``out`` is written to."""

    def __init__(self, study: Study, on_error: OnError, out: str | None) -> None:
        self._study, self._data, self._on_error, self.out = study, study.data, on_error, out
        self._root: Any = self._data.bids or [
            mx.Recording(**one.model_dump()) for one in self._data.recordings or []
        ]
        self._epoched = cache(self._open_epoched)

    def _options(self, names: set[str]) -> dict[str, Any]:
        return self._data.model_dump(include=names)

    def words(self) -> pd.DataFrame:
        """The table that features are computed from. That of epochs is their own, unless the study names one."""
        if not self._data.epochs:
            # All subjects' words give context, so that adding a subject changes no feature. Unreadable events
            # are reported with their recordings, if the study uses those.
            options = self._options(_READING | {"where", "tasks"})
            words = mx.read_words(self._root, on_error=lambda *_: None, **options)
        elif (words := self._given_words()) is None:
            words = _word_table(self._epoched(self._data.session))
        transcripts = self._data.transcripts
        return words if transcripts is None else mx.features.align_transcripts(words, transcripts)

    def epochs(self, words: pd.DataFrame, session: str) -> Work[xr.DataArray]:
        """Those of the words that are scored."""
        work: Work[xr.DataArray] = Work([], lambda _: self._epoched(session))
        if not self._data.epochs:
            selection = Selection(session=session, **self._options(_SELECTION - {"session"}))
            settings = Preprocessing(**self._study.preprocessing.model_dump())
            reading = Reading(**self._options(_READING))
            work = plan_epochs(self._root, reading, selection, settings, self.out, self._on_error)
        if self._data.score is None:
            return work
        scored = filter_words(
            words[words["timed"]] if self._data.transcripts else words, self._data.score
        ).index
        return Work(
            work.units, lambda results: (e := work.collect(results)).isel(word=e.indexes["word"].isin(scored))
        )

    def _given_words(self) -> pd.DataFrame | None:
        if (files := self._data.words) is None:
            return None
        return mx.read_words(files[0] if len(files) == 1 else files, **self._options(_READING | {"where"}))

    def _open_epoched(self, session: str) -> xr.DataArray:
        files = self._data.epochs
        if isinstance(files, list) and len(files) == 1 and (files[0].is_dir() or files[0].suffix == ".zarr"):
            epochs = self._open_zarr(files[0], session)
        else:
            words = self._given_words()
            options = self._options(
                _SENSORS | ({"text", "onset", "story", "where"} if words is None else set())
            )
            epochs = mx.from_mne(
                files, words=words, session=session, out=self.out, on_error=self._on_error, **options
            )
        labels = [str(label) for label in epochs.subject.values]
        chosen = select(labels, self._data.subjects, "subject", "sub-")
        return epochs if chosen == labels else epochs.isel(subject=[labels.index(label) for label in chosen])

    def _open_zarr(self, path: Path, session: str) -> xr.DataArray:
        if unused := self._data.model_fields_set & (_SENSORS | {"tasks"}):
            raise InputError(f"data.{min(unused)} does not apply to the zarr store {path}.")
        try:
            epochs = open_local_dataset(path)["epochs"]
        except InputError:
            raise
        except (OSError, KeyError, ValueError) as error:
            raise InputError(f"{path} is not a zarr store with a variable 'epochs' ({error}).") from error
        if self._data.where:
            epochs = epochs.sel(word=filter_words(_word_table(epochs), self._data.where).index)
        if "session" in epochs.dims and session == "mean":
            epochs = epochs.mean("session", keep_attrs=True)
        elif "session" in epochs.dims and session != "all":
            labels = [str(label) for label in epochs.session.values]
            label = labels[0] if session == "first" else select(labels, session, "session", "ses-")[0]
            epochs = epochs.isel(session=labels.index(label), drop=True)
        return epochs
