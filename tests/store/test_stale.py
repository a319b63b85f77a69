"""Whatever was edited since, a call with ``out`` gives what the call without gives."""

import functools
import importlib
import os
import sys

import mne
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import meg_xr as mx
from meg_xr.scheduling import Unit, run
from meg_xr.store import Output, digest, digests, file_digest, lazy_digest
from tests.arrays import computed

pytestmark = pytest.mark.filterwarnings("ignore::meg_xr.AnalysisWarning", "ignore::DeprecationWarning")

N_WORDS, BODIES = 90, ["x", "x[::-1]", "x * GAIN", "abs(x)", "x - numpy.load(FILE)"]


class Session:
    """A user's files, module and variables. Each edit picks among few values, so earlier states come back."""

    def __init__(self, folder, rng):
        self.folder, self.rng = folder, rng
        self.body, self.gain, self.selection, self.seed = "x", 2, {}, 0
        self.settings, self.filter = {"folds": 3}, None
        self.edit_recording()
        self.edit_words()
        self.edit_array_file()

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def edit_recording(self):
        signal = np.random.default_rng(self.pick(0, 1, 2)).normal(size=(3, 5000)) * 1e-6
        raw = mne.io.RawArray(signal, mne.create_info(3, 100, "eeg"), verbose="error")
        raw.save(self.folder / "one_raw.fif", overwrite=True, verbose="error")
        os.utime(self.folder / "one_raw.fif", (1e9, 1e9))

    def edit_words(self):
        onsets = 1 + np.arange(N_WORDS) / 2 + self.pick(0, 0.1)
        pd.DataFrame({"word": "word", "onset": onsets}).to_csv(self.folder / "words.csv", index=False)

    def edit_array_file(self):
        np.save(self.folder / "offset.npy", np.float32(self.pick(0, 1e-6)))

    def edit_function(self):
        self.body = self.pick(*BODIES)

    def edit_global(self):
        self.body, self.gain = "x * GAIN", self.pick(2, -3)

    def edit_selection(self):
        odd = np.arange(N_WORDS) % 2 == 1
        self.selection = self.pick({}, {"word": odd}, {"word": ~odd}, {"sensor": [2, 0]}, {"sensor": [0, 2]})
        self.body = None

    def edit_features(self):
        self.seed = self.pick(0, 1)

    def edit_settings(self):
        self.settings = {"folds": self.pick(3, 4), "alphas": self.pick([1], [1, 1e3])}
        self.filter = self.pick(None, 20)

    def results(self, out):
        recording = mx.Recording(raw=self.folder / "one_raw.fif", words=self.folder / "words.csv")
        epochs = mx.make_epochs([recording], l_freq=None, h_freq=self.filter, tmin=0, tmax=0.02, out=out)
        features = mx.features.random_vectors(
            mx.to_words(epochs).assign(text=epochs.word.values), 2, seed=self.seed
        )
        epochs = epochs.isel(self.selection)
        if self.body:
            head = f"import numpy\nGAIN, FILE = {self.gain}, {str(self.folder / 'offset.npy')!r}\n"
            (self.folder / "users_step.py").write_text(f"{head}def step(x):\n    return {self.body}\n")
            sys.modules.pop("users_step", None)
            importlib.invalidate_caches()
            step = importlib.import_module("users_step").step
            epochs = xr.apply_ufunc(step, epochs, dask="parallelized", output_dtypes=["f4"])
        features = features.drop_vars("text")
        scores = mx.encode(epochs, features, out=out, **self.settings)
        tests = mx.permutation_test(
            epochs, features, folds=self.settings["folds"], n_permutations=20, out=out
        )
        return xr.merge([scores.r2, scores.evoked * 1e6, tests.statistic], compat="equals")


@pytest.fixture
def remembering(monkeypatch):
    """Digests are remembered for small and new files too."""
    monkeypatch.setattr(digests, "_CACHED_FROM_BYTES", 10_000)
    monkeypatch.setattr(digests, "_SETTLED_SECONDS", -1)


@pytest.mark.parametrize("seed", range(2))
def test_random_edits_are_never_served_stale(tmp_path, monkeypatch, remembering, seed):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    session = Session(tmp_path, rng := np.random.default_rng(seed))
    edits = [name for name in vars(Session) if name.startswith("edit_")]
    history = rng.permutation([*edits, "edit_function", "edit_recording", "edit_selection", "edit_function"])
    for edit in history:
        getattr(session, edit)()
        xr.testing.assert_allclose(session.results(tmp_path / "out"), session.results(None), atol=1e-5)


def stored(out, values):
    unit = Unit(
        lambda: Output({"data": values}, chunks={"data": (4, 2, 3)}), kind="t", label="", inputs={"": values}
    )
    return run([unit], out)[unit].lazy("data")


def test_selections_share_a_name_only_if_they_share_their_values(tmp_path):
    rng, cube = np.random.default_rng(0), np.arange(216.0).reshape(6, 6, 6)
    arrays, seen = [stored(tmp_path, cube), stored(tmp_path, -cube)], {}
    for _ in range(150):
        array = arrays[rng.integers(2)]
        for _ in range(rng.integers(3)):
            picks = [slice(None, None, -1), slice(1, None), rng.permutation(len(array))[:4], [0, 1], [1, 0]]
            array = array[picks[rng.integers(5)]] if len(array) > 2 else array
            array = array.transpose(rng.permutation(3).tolist())
        name = lazy_digest(array)
        assert name is not None
        values = array.compute(scheduler="synchronous")
        np.testing.assert_array_equal(seen.setdefault(name, values), values)
    assert len(seen) < 150


def test_a_users_step_has_no_name_even_if_it_borrows_one(tmp_path):
    array = stored(tmp_path, np.zeros((6, 6, 6)))
    borrowed = functools.wraps(np.transpose)(lambda block: block + 1)
    assert lazy_digest(array.map_blocks(borrowed, dtype=float)) is None
    assert lazy_digest(array.map_blocks(np.sin, name=array.name[:-1])) is None


def test_a_selection_of_stored_epochs_is_checked_once(tmp_path):
    words = mx.simulate.stories().groupby("story").head(20)
    info, rng = mne.create_info(20, 100, "mag"), np.random.default_rng(0)
    subjects = [
        mne.EpochsArray(rng.normal(size=(80, 20, 2)), info, metadata=words, verbose="error") for _ in "abc"
    ]

    def checked(n_subjects, scored):
        epochs = mx.from_mne(subjects[:n_subjects], out=tmp_path).isel(word=scored)
        with computed() as units:
            mx.encode(epochs, mx.features.length(words), out=tmp_path)
        return units.kinds.get("check", 0)

    most = np.arange(80) % 5 > 0
    assert [checked(2, most), checked(2, most), checked(3, most), checked(3, np.roll(most, 1))] == [
        2,
        0,
        1,
        3,
    ]


def test_a_file_is_read_once_until_one_byte_changes_behind_its_date(tmp_path, monkeypatch, remembering):
    (path := tmp_path / "raw.con").write_bytes(bytes(2_000_000))
    os.utime(path, (1e9, 1e9))
    reads, read = [], digests._read_digest
    monkeypatch.setattr(digests, "_read_digest", lambda stream: reads.append(1) or read(stream))
    before = file_digest(path, tmp_path / "out")
    assert (file_digest(path, tmp_path / "out"), len(reads)) == (before, 1)
    with path.open("r+b") as file:
        file.seek(70_000)
        file.write(b"x")
    os.utime(path, (1e9, 1e9))
    assert file_digest(path, tmp_path / "out") == file_digest(path) != before


def test_cells_that_print_alike_have_different_digests():
    long = np.zeros(5000)
    cells = [None, "None", 1, "1", long, np.where(np.arange(5000) == 99, 1, long)]
    assert len({digest(pd.Series([cell, "word"], dtype=object)) for cell in cells}) == len(cells)


def test_an_edited_simulation_is_neither_taken_for_whole_nor_overwritten(tmp_path):
    from meg_xr.simulate.folder import write_folder

    def simulate():
        write_folder(tmp_path, "recipe", lambda staging: (staging / "events.tsv").write_text("1.0"))

    simulate()
    (tmp_path / "events.tsv").write_text("2.0")
    with pytest.raises(mx.InputError, match="events.tsv has changed"):
        simulate()
    (tmp_path / "events.tsv").unlink()
    simulate()
    assert (tmp_path / "events.tsv").read_text() == "1.0"
