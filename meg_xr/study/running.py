"""Carry out a study from start to finish."""

import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from meg_xr.errors import AnalysisWarning, InputError, WorkError
from meg_xr.scheduling import active_client, observe, run
from meg_xr.store import Folder, locked
from meg_xr.study.checking import Outlook, check_study
from meg_xr.study.compute import connect
from meg_xr.study.loading import load_study
from meg_xr.study.options import Study
from meg_xr.study.plan import Plan
from meg_xr.study.publishing import reserve_outputs, write_report, write_results
from meg_xr.study.record import RunRecord
from meg_xr.study.sources import Source

log = logging.getLogger("meg_xr")


class BadSubjects(dict[str, Exception]):
    """Subjects left out for a bad recording. The others go on, and the run fails at the end."""

    def add(self, subject: str, error: Exception) -> None:
        self.setdefault(subject, error)

    def failure(self, then: str = "") -> Exception:
        subject, error = next(iter(self.items()))
        others = f" Also left out: {', '.join(list(self)[1:])}." if len(self) > 1 else ""
        kind = InputError if all(isinstance(one, InputError) for one in self.values()) else WorkError
        return kind(f"Subject {subject}: {error}{others}{then}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """With nobody left, the first bad recording is the cause to report."""
        try:
            yield
        except InputError as error:
            if self and str(error).startswith("No subject is left"):
                raise self.failure() from error
            raise


@contextmanager
def _noting(notes: dict[str, None]) -> Iterator[None]:
    """Log each analysis warning once, and keep it for the report."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", AnalysisWarning)
        show = warnings.showwarning

        def note(message: Warning | str, category: type[Warning], *where: Any) -> None:
            if not issubclass(category, AnalysisWarning):
                show(message, category, *where)
            elif str(message) not in notes:
                notes[str(message)] = None
                log.warning("%s", message)

        warnings.showwarning = note  # type: ignore[assignment]
        yield


def inspect_study(study: Study) -> Outlook:
    """``check_study`` without writing anything, refusing any bad recording."""
    bad = BadSubjects()
    with _noting({}), bad.blamed():
        outlook = check_study(study, bad.add)
    if bad:
        raise bad.failure()
    return outlook


def run_study(study: Study | str | os.PathLike[str]) -> dict[str, Any]:
    """Run a study file, leaving ``results.zarr`` and ``report.html`` in its ``out``.

    Parameters
    ----------
    study
        The file. An active Dask client takes the place of its ``compute``.

    Returns
    -------
    The seconds that each stage took, and how many units of each kind were computed.
    """
    study = study if isinstance(study, Study) else load_study(study)
    bad, notes = BadSubjects(), dict[str, None]()
    with _noting(notes), bad.blamed():
        outlook = check_study(study, bad.add)
        for subject, error in bad.items():
            log.warning("Leaving out subject %s: %s", subject, error)
        reserve_outputs(folder := Folder.claim(study.out))
        record = RunRecord(folder, study.science, outlook.units)
        with record.watching(), observe(record, owns=True):
            _carry_out(study, outlook, record, bad, notes)
    return {name: record.data[name] for name in ("seconds", "computed")}


def _carry_out(
    study: Study, outlook: Outlook, record: RunRecord, bad: BadSubjects, notes: dict[str, None]
) -> None:
    words = outlook.words
    with nullcontext() if active_client() else connect(study.compute):
        with record.stage("epochs and features"):
            plan = Plan(study, Source(study, bad.add, study.out), words, outlook.outlines)
        labels = {dim: plan.problem.epochs[dim].values.tolist() for dim in ("subject", "sensor", "time")}
        record.data["labels"] = labels | {"model": list(study.fitted), "draws": study.test.n_permutations}
        record.data["subjects_failed"] = {subject: str(error) for subject, error in bad.items()}
        with record.stage("fits and tests"):
            finished = run(plan.units, study.out)
    if bad:
        raise bad.failure(
            " The other subjects' work is stored. Mend it or leave the subject out, and run again."
        )
    with locked(record.folder):  # or another run's results could come between these two
        with record.stage("results"):
            results, groups = plan.collect(finished)
            results.attrs["notes"] = json.dumps(list(notes))
            if "alignment" in words.attrs:
                results.attrs["alignment"] = json.dumps(words.attrs["alignment"])
            write_results(results, groups, record.folder)
        del plan, finished, results, groups
        with record.stage("report"):
            write_report(record.folder)
