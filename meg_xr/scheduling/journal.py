"""Remember what filled each slot of a study, so that the log can say why a unit is redone."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

from meg_xr.scheduling.tasks import PREPARATORY, Unit
from meg_xr.store import Folder

log = logging.getLogger("meg_xr")


def explain(
    folder: Folder, units: Sequence[Unit], found: Collection[Unit], damaged: Collection[Unit]
) -> None:
    """Log why each missing unit is computed. The journal only informs; no result depends on it."""
    for kind in dict.fromkeys(unit.kind for unit in units if unit.kind not in PREPARATORY):
        name = f"journal/{kind}.json"
        before = folder.read_record(name) or {}
        of_kind = [unit for unit in units if unit.kind == kind]
        for unit in of_kind:
            if unit in damaged:
                log.warning("Redoing %s for %s: its stored files are damaged", kind, unit.label)
            elif unit in found:
                continue
            elif changed := _changed(before.get(unit.label, unit.inputs), unit.inputs):
                log.info("Redoing %s for %s: %s changed", kind, unit.label, ", ".join(changed))
            else:
                log.debug("Computing %s for %s: it is not in the store", kind, unit.label)
        after = before | {unit.label: unit.inputs for unit in of_kind}
        if after != before:
            folder.write_record(name, after)


def _changed(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [name for name in before | now if before.get(name) != now.get(name)]
