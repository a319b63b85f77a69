"""Collect the warnings of MNE and mne-bids where they arise, so that the driver can pass them on."""

import re
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from meg_xr.errors import AnalysisWarning

# Every other warning reaches the user.
HARMLESS = (
    # Files that are kept from mne-bids on purpose, or that BIDS does not require.
    r"Did not find any (events\.tsv|channels\.tsv|i?eeg\.json|meg\.json)",
    r"participants\.tsv file not found",
    r"bids_path has no task entity",
    # Names and dates, which change no sample.
    r"This filename .* does not conform to MNE naming conventions",
    r"The BIDS dataset contains channel types in lowercase",
    r"Invalid patient information|Invalid measurement date|Encountered an error while trying to read the birthday",
    # Places: these templates have MNE's axes, and only electrodes are ever placed.
    r"(MNI|ICBM)\w+ is not an MNE-Python coordinate frame for IEEG",
    r"Not setting positions? of \d+ \S+ channels? found in montage",
    # Dealt with here: filters stop at joins, and unprocessed MaxShield data are refused.
    r"The data contains 'boundary' events",
    r"This file contains raw Internal Active Shielding data",
    # An annotation that is cut at the end of the data still covers the same samples.
    r"Limited \d+ annotation\(s\) that were expanding outside the data range",
    r"The events passed to the Epochs constructor are not chronologically ordered",
)
_HARMLESS = re.compile("|".join(HARMLESS))
_CATEGORIES = (RuntimeWarning, UserWarning, FutureWarning)
_MOST_FILES = 5  # named in one warning


class _Listener:
    """Python's warning filters and MNE's log level are global, so all threads that listen share one setting."""

    def __init__(self) -> None:
        self.turn, self._lock, self._own = threading.RLock(), threading.Lock(), threading.local()
        self._settings, self._users = ExitStack(), 0

    @contextmanager
    def listen(self, found: list[str]) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._install()
            self._users += 1
        outer, self._own.found = getattr(self._own, "found", None), found
        try:
            yield
        finally:
            self._own.found = outer
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._settings.close()

    def _is_for_the_log(self, record: Any) -> bool:
        return getattr(self._own, "found", None) is None

    def _install(self) -> None:
        import mne

        self._settings.enter_context(mne.use_log_level("warning"))  # at "error", MNE does not warn at all
        # With a log file, MNE also logs each warning, and prints it.
        mne.utils.logger.addFilter(self._is_for_the_log)
        self._settings.callback(mne.utils.logger.removeFilter, self._is_for_the_log)
        self._settings.enter_context(warnings.catch_warnings())
        for category in _CATEGORIES:
            warnings.simplefilter("always", category)
        show = warnings.showwarning

        def collect(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
            found = getattr(self._own, "found", None)
            if found is None or not issubclass(category, _CATEGORIES):
                show(message, category, *rest, **named)
            elif not _HARMLESS.match(text := " ".join(str(message).split())):
                found.append(text)

        warnings.showwarning = collect


_listener = _Listener()


@contextmanager
def collected(found: list[str], *, alone: bool = True) -> Iterator[None]:
    """Add to ``found`` what this thread is warned of, unless it is harmless.

    MNE's functions change its log level as they run, so threads take turns. Reading samples need not be ``alone``.
    """
    with _listener.turn if alone else nullcontext(), _listener.listen(found):
        yield


def pass_on(found: Iterable[tuple[Any, Iterable[str]]]) -> None:
    """Warn once of each message, given the messages of each file."""
    files: dict[str, dict[str, None]] = {}
    for file, messages in found:
        for message in messages:
            files.setdefault(message, {})[str(file)] = None
    for message, names in files.items():
        more = f" and {len(names) - _MOST_FILES} more files" if len(names) > _MOST_FILES else ""
        named = ", ".join(list(names)[:_MOST_FILES])
        warnings.warn(f"{named}{more}: {message}", AnalysisWarning, stacklevel=3)
