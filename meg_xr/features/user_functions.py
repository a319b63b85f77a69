"""Features from a function of the user's, named in a study file."""

import copy
import importlib
import pkgutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from meg_xr.errors import InputError
from meg_xr.features.kinds import SearchPath, kind
from meg_xr.features.tables import from_table

_IMPORTING = threading.RLock()
_NEVER_AFRESH = {"meg_xr", "__main__", *sys.stdlib_module_names}


@kind("python", by_content=True)
def from_function(words: pd.DataFrame, /, function: SearchPath, **options: Any) -> xr.DataArray:
    """What your own function returns, given the word table and any other keys. This runs its code.

    Outside a study, the module is looked for in the working directory.

    Parameters
    ----------
    words
        The word table. The function gets a copy.
    function
        ``module:function``, beside the study file or installed. It returns what ``from_table`` takes.
    **options
        Keywords for the function.
    """
    folder, name = Path(function).parent.resolve(), Path(function).name
    if ":" not in name:
        raise InputError(f"Name the function {name!r} with its module, as in my_module:my_function.")
    try:
        with _importing_from(folder, name.partition(":")[0]):
            values = pkgutil.resolve_name(name)(words.copy(), **copy.deepcopy(options))
        return from_table(words, values).assign_attrs(kind="python")
    except (Exception, SystemExit) as error:
        raise InputError(f"The function {name} failed with {type(error).__name__}: {error}") from error


@contextmanager
def _importing_from(folder: Path, module: str) -> Iterator[None]:
    """Import the folder's modules afresh and forget them after, so that no edit or other folder is missed."""
    names = {found.name for found in pkgutil.iter_modules([str(folder)])}
    # A package needs no __init__.py.
    names |= {module.partition(".")[0]} if (folder / f"{module.replace('.', '/')}.py").is_file() else set()
    names -= _NEVER_AFRESH

    def forget() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}

    with _IMPORTING:
        earlier, setting = forget(), sys.dont_write_bytecode
        # Bytecode is matched to its source by size and whole seconds, which a quick edit can leave alike.
        sys.dont_write_bytecode = True
        sys.path.insert(0, str(folder))
        importlib.invalidate_caches()
        try:
            yield
        finally:
            sys.path.remove(str(folder))
            sys.dont_write_bytecode = setting
            forget()
            sys.modules.update(earlier)
