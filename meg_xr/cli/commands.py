"""The commands and their arguments."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from meg_xr import __version__
from meg_xr.cli.simulating import simulate
from meg_xr.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    epilog="Add --debug to any command for a traceback. Exit codes: 0 done, 1 work failed, 2 bad input.",
)

StudyFile = Annotated[Path, Argument(metavar="STUDY.yaml", show_default=False)]
Target = Annotated[str, Argument(metavar="STUDY.yaml|FOLDER", help="A study file, or its output folder.")]
Out = Annotated[str | None, Option(help="The output folder or URL, in place of the study's.")]
Bids = Annotated[Path | None, Option(help="The BIDS folder, in place of the study's.")]
Subjects = Annotated[str | None, Option(help="Subjects, with commas between, in place of the study's.")]
Cluster = Annotated[str | None, Option(help="local, threads, slurm, pbs or sge.")]
Scheduler = Annotated[str | None, Option(help="The address of a running Dask scheduler.")]
Workers = Annotated[int | None, Option(min=1, help="Worker processes or jobs.")]
Cores = Annotated[int | None, Option(min=1, help="Cores per worker.")]
Memory = Annotated[str | None, Option(help="Memory per worker, such as 4GB.")]
Device = Annotated[str | None, Option(help="cpu or cuda.")]


def _version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """Which properties of a heard word predict the brain's response, where and when."""


def _load(
    path: Path, out: str | None = None, bids: Path | None = None, subjects: str | None = None, **compute: Any
) -> Any:
    """Paths on the command line count from the working folder."""
    from meg_xr.study.loading import load_study

    overrides = {f"compute.{name}": value for name, value in compute.items()} | {
        "out": out and (out if "://" in out else str(Path(out).absolute())),
        "data.bids": bids and str(bids.absolute()),
        "data.subjects": subjects and [subject.strip() for subject in subjects.split(",")],
    }
    overrides = {key: value for key, value in overrides.items() if value is not None}
    return load_study(path, overrides)


def _locate(target: str) -> tuple[str, str | None]:
    """The output folder, and the study's digest if a study file named it."""
    if "://" in target or not (Path(target).is_file() or target.endswith((".yaml", ".yml"))):
        return target, None
    study = _load(Path(target))
    return study.out, study.science


def _run(study: Any) -> None:
    from meg_xr.cli import display
    from meg_xr.study.running import run_study

    with display.progress():
        summary = run_study(study)
    display.show_summary(summary, study.out)


@app.command()
def demo(folder: Annotated[Path, Argument(metavar="DIR")], workers: Workers = None) -> None:
    """Simulate three listeners of four stories, and analyse them with BERT."""
    from meg_xr.store import Folder
    from meg_xr.study.demo import prepare_demo

    Folder.check(folder)
    print("Simulating MEG. The first run also downloads BERT (440 MB).", flush=True)
    _run(_load(prepare_demo(folder), workers=workers))


app.command()(simulate)


@app.command()
def init(path: StudyFile = Path("study.yaml")) -> None:
    """Write a commented study file."""
    from importlib.resources import files

    path = path / "study.yaml" if path.is_dir() else path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(files("meg_xr.study").joinpath("template.yaml").read_bytes())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another name.") from error
    print(f"Wrote {path}. Set data.bids in it, then run: meg-xr check {path}")


@app.command()
def check(
    path: StudyFile,
    out: Out = None,
    bids: Bids = None,
    subjects: Subjects = None,
    cluster: Cluster = None,
    workers: Workers = None,
    cores: Cores = None,
    memory: Memory = None,
) -> None:
    """Validate a study, fetch its language models, and list the work that it needs."""
    from meg_xr.cli import display
    from meg_xr.study.running import inspect_study

    study = _load(path, out, bids, subjects, cluster=cluster, workers=workers, cores=cores, memory=memory)
    display.show_outlook(study, inspect_study(study))


@app.command()
def run(
    path: StudyFile,
    out: Out = None,
    bids: Bids = None,
    subjects: Subjects = None,
    cluster: Cluster = None,
    scheduler: Scheduler = None,
    workers: Workers = None,
    cores: Cores = None,
    memory: Memory = None,
    device: Device = None,
) -> None:
    """Run a study, or resume it."""
    compute = {
        "cluster": cluster,
        "scheduler": scheduler,
        "workers": workers,
        "cores": cores,
        "memory": memory,
    }
    _run(_load(path, out, bids, subjects, device=device, **compute))


@app.command()
def status(target: Target) -> None:
    """Show the units of work done, pending and failed."""
    from meg_xr.cli import display
    from meg_xr.study import status as looking

    display.show_status(looking.status(_locate(target)[0]))


@app.command()
def report(target: Target) -> None:
    """Write the report and figures again from the stored results."""
    from meg_xr.store import Folder
    from meg_xr.study.publishing import REPORT, report_again

    folder = Folder.existing(_locate(target)[0])
    report_again(folder)
    print(f"Wrote {folder.url(REPORT)}")


@app.command()
def clean(
    target: Target,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    everything: Annotated[bool, Option("--all", help="Also remove what calls from Python stored.")] = False,
) -> None:
    """Remove the stored units that the study no longer uses."""
    from meg_xr.study import status as looking

    units, size = looking.clean(*_locate(target), dry_run=dry_run, everything=everything)
    print(f"{'Would remove' if dry_run else 'Removed'} {units} units ({size / 1e6:,.1f} MB).")
