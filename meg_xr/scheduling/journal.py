"""Remember what filled each slot of a study, so that the log can say why a unit is redone."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

from meg_xr.scheduling.tasks import Unit
from meg_xr.store import Folder

log = logging.getLogger("meg_xr")


def explain(
    folder: Folder, units: Sequence[Unit], found: Collection[Unit], damaged: Collection[Unit]
) -> None:
    """Log why each missing unit is computed. The journal only informs; no result depends on it."""
    for kind in dict.fromkeys(unit.kind for unit in units):
        name = f"journal/{kind}.json"
        before = folder.read_record(name) or {}
        of_kind = [unit for unit in units if unit.kind == kind]
        for unit in of_kind:
            if unit in damaged:
                log.warning("Redoing %s for %s: its stored files are damaged", kind, unit.label)
            elif unit not in found:
                log.info("Computing %s for %s: %s", kind, unit.label, _reason(before.get(unit.label), unit))
        after = before | {unit.label: unit.inputs for unit in of_kind}
        if after != before:
            folder.write_record(name, after)


def _reason(before: dict[str, Any] | None, unit: Unit) -> str:
    if before is None:
        return "it is new"
    changed = [name for name in before | unit.inputs if before.get(name) != unit.inputs.get(name)]
    return f"{', '.join(changed)} changed" if changed else "it is not in the store"
