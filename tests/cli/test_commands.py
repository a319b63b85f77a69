import shutil
import signal
import subprocess
import sys

import mne
import numpy as np
import pytest
import xarray as xr

import meg_xr as mx
from meg_xr.cli import main


@pytest.fixture
def meg_xr(monkeypatch, capsys, tmp_path):
    """The command in this process: its exit code and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["meg-xr", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, "".join(capsys.readouterr())

    return call


def test_help_and_import_load_no_heavy_library():
    code = (
        "import sys, meg_xr.cli; print(*sys.modules); meg_xr.encode, meg_xr.features.pos; print(*sys.modules)"
    )
    at_help, in_use = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.splitlines()
    assert not {"numpy", "xarray", "pydantic"} & set(at_help.split())
    assert not {"torch", "transformers", "spacy", "gensim", "distributed"} & set(in_use.split())


def test_init_never_overwrites_and_check_writes_nothing(meg_xr, campaign, tmp_path):
    assert meg_xr("init")[0] == 0
    assert meg_xr("init")[0] == 2
    code, output = meg_xr("check", "study.yaml", "--bids", campaign.folder / "bids")
    assert code == 0
    assert "8 epochs, 6 features, 12 fit, 12 null, 6 group" in output
    assert [path.name for path in tmp_path.iterdir()] == ["study.yaml"]


def test_status_report_and_clean_take_a_folder(meg_xr, campaign, tmp_path):
    out = shutil.copytree(campaign.folder / "reference", tmp_path / "[red]out")
    code, output = meg_xr("status", out)
    assert code == 0
    assert ["fit", "8", "0", "0"] in [line.split() for line in output.splitlines()]
    assert meg_xr("clean", out) == (0, "Removed 0 units (0.0 MB).\n")
    (out / "report.html").unlink()
    assert meg_xr("report", out)[0] == 0
    assert "Simulated" in (out / "report.html").read_text()


def test_simulate_writes_epochs_with_the_chosen_effect(meg_xr):
    options = ["--feature", "length", "--latency", 0.2, "--sensors", 20, "--subjects", 1, "--strength", 0.4]
    assert meg_xr("simulate", "sim.zarr", "--epochs-only", *options)[0] == 0
    r2 = mx.encode(xr.open_zarr("sim.zarr").epochs, mx.features.length(mx.simulate.stories())).r2
    assert r2.max(["model", "subject", "sensor"]).idxmax() == pytest.approx(0.2, abs=0.021)


def test_bad_input_gets_one_line_and_exit_code_2(meg_xr, campaign, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    cases = {
        "holds other files": ["run", campaign.study, "--out", tmp_path],
        "needs workers of": ["run", campaign.study, "--out", "new", "--memory", "300MB"],
        "nowhere": ["run", campaign.study, "--out", "new", "--bids", "nowhere"],
        "'07'": ["run", campaign.study, "--out", "new", "--subjects", "07"],
        "Cannot read the study file": ["check", "absent.yaml"],
        "not an output folder": ["status", "absent"],
        "(first: thesis.tex)": ["demo", tmp_path],
    }
    for message, arguments in cases.items():
        code, output = meg_xr(*arguments)
        assert (code, output.count("\n")) == (2, 1), output
        assert message in output
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_unfetched_meg_masc_names_the_file(meg_xr, campaign, real_data):
    code, output = meg_xr(
        "run", campaign.study, "--out", "new", "--bids", real_data / "meg-masc", "--subjects", "01"
    )
    assert (code, output.count("\n")) == (2, 1)
    assert "sub-01_ses-0_task-0_meg.con" in output


def test_check_and_the_report_show_how_the_words_were_read(meg_xr, tmp_path):
    raw = mne.io.RawArray(np.random.default_rng(0).normal(size=(1, 6000)), mne.create_info(1, 100, "eeg"))
    raw.save(tmp_path / "a_raw.fif")
    rows = [f"{'[cough]' if n == 1 else f'w{n}'},{1000 + 400 * n}" for n in range(120)]
    (tmp_path / "tale.csv").write_text("\n".join(["Token,Start (ms)", *rows]))
    (tmp_path / "study.yaml").write_text(
        "out: out\ndata: {recordings: [{raw: a_raw.fif, words: tale.csv}]}\npreprocessing: {reject: false}\n"
        "models: {length: {kind: length}}\ntest: {'null': none}\ncompute: {cluster: threads}\n"
    )
    code, output = meg_xr("check", "study.yaml")
    assert code == 0 and "text = Token, onset = Start (ms)" in output
    assert meg_xr("run", "study.yaml")[0] == 0
    page = (tmp_path / "out" / "report.html").read_text()
    for said in (output, page):
        assert "[cough]" in said and "w0 w2 w3" in said and "Start (ms)" in said
    assert "artefacts" not in page
