"""One writer at a time in a folder, without ``flock``, which object stores and many clusters lack.

A process announces itself with a file, and holds the lock if it then sees no other. It keeps rewriting that
file, so that one left by a killed process is known from any machine, whatever their clocks say.
"""

import logging
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import psutil

from meg_xr.store.folder import OWN_PREFIX, Folder

log = logging.getLogger("meg_xr")

_PREFIX = f"{OWN_PREFIX}lock-"
_BEAT_SECONDS, _ABANDONED_SECONDS = 2.0, 30.0
_held: ContextVar[frozenset[str]] = ContextVar("held", default=frozenset())


def this_process() -> dict[str, Any]:
    return {"host": socket.gethostname(), "pid": os.getpid(), "born": psutil.Process().create_time()}


def has_ended(process: dict[str, Any]) -> bool:
    """Whether the one that ``this_process`` described is known to be gone, which takes the same machine."""
    if process["host"] != socket.gethostname():
        return False
    with suppress(psutil.Error):
        found = psutil.Process(process["pid"])
        return abs(found.create_time() - process["born"]) > 2 or found.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def locked(folder: Folder) -> Iterator[None]:
    """Wait for the folder's lock, unless an enclosing block holds it."""
    if folder.location in _held.get():
        yield
        return
    name, owner, done = f"{_PREFIX}{uuid.uuid4().hex}", this_process(), threading.Event()

    def announce() -> None:
        folder.write_record(name, owner | {"time": time.time()})

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            with suppress(OSError):
                announce()

    heart = threading.Thread(target=beat, daemon=True)
    token = _held.set(_held.get() | {folder.location})
    try:
        announce()
        while rivals := [other for other in folder.names() if other.startswith(_PREFIX) and other != name]:
            folder.remove(name)
            _outlast(folder, rivals[0])
            time.sleep(random.SystemRandom().uniform(0, 0.2))  # or two that gave way would meet again
            announce()
        heart.start()
        yield
    finally:
        done.set()
        if heart.is_alive():
            heart.join()
        _held.reset(token)
        folder.remove(name)


def _outlast(folder: Folder, name: str) -> None:
    log.debug("Waiting for the run that holds %s", folder.url(name))
    last, since = None, time.monotonic()
    while folder.exists(name):
        if (owner := folder.read_record(name)) != last:
            last, since = owner, time.monotonic()
        if (owner and has_ended(owner)) or time.monotonic() - since > _ABANDONED_SECONDS:
            folder.remove(name)
        time.sleep(0.1)
