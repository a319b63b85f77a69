"""The ``meg-xr`` command. Only typer is imported until a command runs, so that help is quick."""

import logging
import os
import signal
import sys
from types import FrameType

from meg_xr.cli.commands import app
from meg_xr.errors import InputError, WorkError


class _Terminated(BaseException):
    """SIGTERM, which a job scheduler sends at the wall time. It unwinds as Ctrl-C does."""


def _stop(number: int, frame: FrameType | None) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):  # a second signal ends the process at once
        signal.signal(each, signal.SIG_DFL)
    raise _Terminated(number)


def main() -> None:
    """Exit with 0 on success, 1 when work failed, 2 on bad input, and 128 + the signal when stopped."""
    debug = "--debug" in sys.argv
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    if not debug:  # a lost worker is reported once, by us
        os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "critical")
        logging.getLogger("distributed.client").disabled = True
    try:
        app([argument for argument in sys.argv[1:] if argument != "--debug"], prog_name="meg-xr")
    except _Terminated as stop:
        print("Stopped. Finished work is kept; run the same command to resume.", file=sys.stderr)
        sys.exit(128 + stop.args[0])
    except Exception as error:
        if debug:
            raise
        expected = isinstance(error, InputError | WorkError | OSError)
        message = str(error) if expected else f"{type(error).__name__}: {error} (--debug shows where)"
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
