"""Static word vectors from a GloVe or word2vec file, or from a spaCy pipeline."""

import codecs
import os
import re
import warnings
import zlib
from collections.abc import Collection
from itertools import chain
from lzma import LZMAError
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.features.arrays import as_features
from meg_xr.features.lexical import bare_words
from meg_xr.features.syntax import load_pipeline


def static(
    words: pd.DataFrame, vectors: str | os.PathLike[str], *, binary: bool | None = None
) -> xr.DataArray:
    """Each word's vector from a GloVe or word2vec file, or from a spaCy pipeline such as en_core_web_md.

    Files may end in .gz, .bz2 or .xz, and are ``binary`` if named .bin. A word is looked up as written, then
    in lower case, then as the mean of its parts ("far-fetched"). The rest get zeros, and are listed in
    ``attrs["not_found"]``; ``attrs["language_model"]`` names the source.
    """
    bare = bare_words(words)
    spellings = {word: _spellings(word) for word in dict.fromkeys(bare)}
    wanted = {part for options in spellings.values() for parts in options for part in parts}
    path = Path(vectors).expanduser()
    if path.is_file():
        source, known = path.name, _from_file(path, wanted, binary)
    elif str(vectors).isidentifier() or (path / "config.cfg").is_file():
        source, known = f"spaCy {path.name}", _from_pipeline(str(path), wanted)
    else:
        raise InputError(f"{path} is neither a file of word vectors nor a spaCy pipeline. Check the path.")
    found = {}
    for word, options in spellings.items():
        for parts in [parts for parts in options if parts and all(part in known for part in parts)][:1]:
            found[word] = np.mean([known[part] for part in parts], axis=0)
    if not found:
        raise InputError(f"{source} has a vector for none of the words. Use vectors for their language.")
    for word in [word for word, vector in found.items() if not np.isfinite(vector).all()][:1]:
        raise InputError(
            f"{source} has a vector for {word!r} that is not finite. Correct or remove that entry."
        )
    missing = [word for word in bare if word not in found]
    if len(missing) > 0.05 * len(bare):
        message = (
            f"{source} lacks {len(missing)} of {len(bare)} words (first: {missing[0]!r}). They get zeros."
        )
        warnings.warn(message, AnalysisWarning, stacklevel=2)
    zeros = np.zeros_like(next(iter(found.values())))
    report: dict[str, Any] = {"not_found": sorted(set(missing)), "n_not_found": len(missing)}
    values = [found.get(word, zeros) for word in bare]
    return as_features(words, values, kind="static", language_model=source, **report)


def _spellings(word: str) -> list[list[str]]:
    """Ways to look a word up, best first. GloVe and spaCy list "didn't" as "did" and "n't"."""
    plain = word.replace("’", "'")
    parts = re.sub(r"(n't|'\w+)$", r" \1", plain).replace("-", " ")
    return [[word], [plain], [plain.lower()], parts.split(), parts.lower().split()]


def _from_pipeline(name: str, wanted: Collection[str]) -> dict[str, np.ndarray]:
    vocab = load_pipeline(name, exclude=["tok2vec", "tagger", "parser", "senter", "ner", "lemmatizer"]).vocab
    if not vocab.vectors.size:
        raise InputError(f"The spaCy pipeline '{name}' has no word vectors. Use one ending in _md or _lg.")
    return {word: vocab.get_vector(word) for word in wanted if vocab.has_vector(word)}


def _from_file(path: Path, wanted: Collection[str], binary: bool | None) -> dict[str, np.ndarray]:
    try:
        if binary or (binary is None and ".bin" in path.suffixes):
            from gensim.models import KeyedVectors

            # Unlike KeyedVectors.load, this unpickles nothing.
            table = KeyedVectors.load_word2vec_format(
                str(path.resolve()), binary=True, unicode_errors="replace"
            )
            return {word: table[word] for word in wanted if word in table}
        return _from_text(path, wanted)
    except (ValueError, EOFError, OSError, MemoryError, LZMAError, zlib.error) as error:
        raise InputError(
            f"{path} is not a complete GloVe or word2vec file ({str(error)[:120]}). Unpack a .zip, set "
            "binary= to match the file, or export a gensim model with save_word2vec_format."
        ) from error


def _from_text(path: Path, wanted: Collection[str]) -> dict[str, np.ndarray]:
    """Parse only the lines wanted, where gensim's reader would parse and keep millions."""
    from gensim.utils import open as open_compressed

    keys = {word.encode(): word for word in wanted}
    known: dict[str, np.ndarray] = {}
    with open_compressed(str(path.resolve()), "rb") as file:
        first = file.readline(1_000_000).removeprefix(codecs.BOM_UTF8)
        fields = first.split()
        header = len(fields) == 2 and all(field.isdigit() for field in fields)
        width = int(fields[1]) if header else len(np.array(fields[1:], dtype=np.float32))
        if not width:
            raise ValueError("line 1 has no numbers")
        count = 0
        for count, line in enumerate(filter(bytes.strip, chain([] if header else [first], file)), 1):
            word = keys.get(line.split(None, 1)[0])
            if word is None or word in known:
                continue
            values = line.split()[1:]
            if len(values) == width:
                known[word] = np.array(values, dtype=np.float32)
            elif len(values) < width or re.fullmatch(rb"-?\d+\.\d+", values[0]):  # else a key with spaces
                raise ValueError(f"entry {count} has {len(values)} numbers, not {width}")
    if header and count != int(fields[0]):
        raise ValueError(f"it has {count} entries, not the {int(fields[0])} that its first line states")
    return known
