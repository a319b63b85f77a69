"""Find, describe and load a spaCy pipeline. Only loading imports spaCy."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from meg_xr.errors import InputError
from meg_xr.store import digest, file_digest

PIPELINE = "en_core_web_sm"


class Pipeline(NamedTuple):
    name: str
    revision: str  # a package's version, or a digest of a folder's content
    language: str
    components: tuple[str, ...]

    def load(self, exclude: list[str]) -> Any:
        import spacy

        try:
            return spacy.load(self.name, exclude=exclude)
        except (OSError, ValueError, ImportError) as error:
            raise InputError(
                f"The spaCy pipeline '{self.name}' cannot be loaded: {str(error).splitlines()[0]}"
            ) from error


def find_pipeline(name: str) -> Pipeline:
    """A pipeline by package name or folder. As in spaCy, the package comes first."""
    package = find_spec(name) if name.isidentifier() else None
    origin = package and package.origin
    folder = Path(origin).parent if origin else Path(name).expanduser()
    try:
        meta = json.loads((folder / "meta.json").read_bytes())
        revision, language, components = meta["version"], meta["lang"], tuple(meta["pipeline"])
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"The spaCy pipeline '{name}' is not installed. Run `python -m spacy download {name}`, "
            f"or `conda install -c conda-forge spacy-model-{name}`."
        ) from error
    if origin:
        return Pipeline(name, revision, language, components)
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    revision = digest([(file.relative_to(folder), file_digest(file)) for file in files])
    return Pipeline(str(folder), revision, language, components)
