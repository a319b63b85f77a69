"""Match the rows of a BIDS channels.tsv to a recording's channels, which mne-bids needs to be identical."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from meg_xr.errors import InputError

_AS_RECORDED = "MEGOTHER"  # mne-bids leaves a channel of this type as the recording has it
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda name: re.sub(r"[\s_.]", "", name).casefold(),
    # EDF puts the type before a name, and CTF the system's number after it.
    lambda name: re.sub(r"^[a-z]{3,4} |-(ref|\d+)$|[\s_.]", "", name.casefold()),
)


def read_tsv(path: Path) -> pd.DataFrame:
    """The cells of a BIDS table, as text."""
    options: dict[str, Any] = {"encoding": "utf-8-sig", "encoding_errors": "replace", "index_col": False}
    try:
        return pd.read_csv(path, sep="\t", dtype=str, na_filter=False, quoting=csv.QUOTE_NONE, **options)
    except pd.errors.EmptyDataError:
        return pd.DataFrame()
    except (ValueError, OSError) as error:
        raise InputError(f"{path} is not a table with a tab between its cells ({error}). Mend it.") from None


def matched_rows(path: Path, info: Any) -> tuple[pd.DataFrame, list[str]]:
    """A row for each channel of ``info``, in its order and spelling, and the channels that the file lacks."""
    table = read_tsv(path).map(lambda cell: cell.strip().strip('"'))
    if "name" not in table:
        raise InputError(f"{path} has no column 'name', so its channels cannot be told apart. Mend it.")
    table = pd.DataFrame({"type": _AS_RECORDED, "status": "n/a"}, table.index).assign(**table)
    rows, channels, found = dict(enumerate(table["name"])), list(info["ch_names"]), {}
    for spell in _SPELLINGS:
        ours, theirs = Counter(map(spell, channels)), Counter(map(spell, rows.values()))
        by_key = {spell(name): row for row, name in rows.items()}
        for channel in [name for name in channels if ours[spell(name)] == theirs[spell(name)] == 1]:
            found[channel] = by_key[spell(channel)]
            channels.remove(channel)
            del rows[found[channel]]
    kinds = dict(zip(info["ch_names"], info.get_channel_types(), strict=True))
    channels = [name for name in channels if kinds[name] != "stim"]
    for row, name in rows.items() if channels else ():
        status, kind = table["status"][row].lower(), table["type"][row].upper()
        if status == "bad" or kind not in ("EEG", "TRIG", _AS_RECORDED):
            raise InputError(
                f"{path} says that {name!r} is {status if status == 'bad' else kind}, but the recording has no "
                f"such channel, and has {channels[:5]}, which that file lacks. Give both the same names."
            )
    listed = table.loc[list(found.values()), ["type", "status"]].set_axis(list(found))
    listed = listed.reindex(pd.Index(info["ch_names"], name="name")).fillna({"type": _AS_RECORDED})
    recorded = pd.Series(["bad" if name in info["bads"] else "good" for name in listed.index], listed.index)
    stated = listed["status"].str.lower().isin(["good", "bad"])
    return listed.assign(status=listed["status"].where(stated, recorded)).reset_index(), channels
