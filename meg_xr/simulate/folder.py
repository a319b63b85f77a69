"""Replace a simulated dataset without touching anything else, even after a kill."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from meg_xr.errors import InputError
from meg_xr.store import Folder, file_digest, is_scratch

_MANIFEST = ".meg_xr-simulation.json"
_STAGING = ".meg_xr-unfinished"


def write_folder(root: Path, recipe: str, write: Callable[[Path], None]) -> None:
    """Have ``write`` fill a hidden folder, then move its files into ``root``.

    The manifest lists a file before it arrives and until it is gone, so a rerun knows what is ours.
    """
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file. Give a new or empty folder.")
    manifest: dict[str, Any] = {"recipe": None, "digests": {}}
    if (root / _MANIFEST).is_file():
        manifest = json.loads((root / _MANIFEST).read_text(encoding="utf-8"))
    present = _files(root)
    # Version 0.1.0 listed sizes alone, so its files are made again.
    ours = manifest["digests"] if "digests" in manifest else dict.fromkeys(manifest["sizes"])
    found = {name: file_digest(root / name) for name in present if ours.get(name) and (root / name).is_file()}
    if manifest["recipe"] == recipe and found == ours:
        return
    # mne-bids leaves an empty lock file beside each file that it reads.
    if foreign := [name for name in present if name.removesuffix(".lock") not in ours]:
        raise InputError(f"{root} holds other files (first: {foreign[0]}). Give a new or empty folder.")
    if edited := [name for name in found if found[name] != ours[name]]:
        raise InputError(
            f"{root / edited[0]} has changed since it was simulated. Remove it, or give a new folder."
        )

    staging = root / _STAGING
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    _record(root, None, ours)
    for name in present:
        (root / name).unlink()
    for folder in sorted({parent for name in ours for parent in Path(name).parents[:-1]}, reverse=True):
        if (root / folder).is_dir() and not any((root / folder).iterdir()):
            (root / folder).rmdir()
    write(staging)
    written = {name: file_digest(staging / name) for name in _files(staging)}
    _record(root, None, written)
    for name in written:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(root / name)
    _record(root, recipe, written)
    shutil.rmtree(staging)


def _files(root: Path) -> list[str]:
    files = (path.relative_to(root) for path in root.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(
        file.as_posix()
        for file in files
        if file.parts[0] not in (_MANIFEST, _STAGING) and not is_scratch(file.name)
    )


def _record(root: Path, recipe: str | None, digests: dict[str, Any]) -> None:
    Folder(root).write(_MANIFEST, json.dumps({"recipe": recipe, "digests": digests}).encode())
