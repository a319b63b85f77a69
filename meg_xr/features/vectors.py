"""Static word vectors from a GloVe or word2vec file, or from a spaCy pipeline."""

import codecs
import re
import warnings
import zlib
from collections.abc import Collection
from itertools import chain, islice
from lzma import LZMAError
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from meg_xr.errors import AnalysisWarning, InputError
from meg_xr.features.arrays import as_features, stand_in
from meg_xr.features.kinds import NameOrPath, kind, outlining
from meg_xr.features.orthography import PrintedText
from meg_xr.features.pipelines import Pipeline, find_pipeline
from meg_xr.features.spelling import bare

# Words per vector. A whole table has a few more than one, as it merges spellings such as "İ" and "I".
_PRUNED = 1.01


@kind(libraries=["wordfreq"], text_only=True)
def static(words: pd.DataFrame, vectors: NameOrPath, *, binary: bool | None = None) -> xr.DataArray:
    """A fixed vector per word type.

    A word is looked up as written, then in lower case, then as the mean of its parts ("far-fetched"). The rest get
    zeros, and are listed in ``attrs["not_found"]``; ``attrs["language_model"]`` names the source.

    Parameters
    ----------
    words
        The word table.
    vectors
        A GloVe or word2vec file, which may end in .gz, .bz2 or .xz; or a spaCy pipeline such as
        ``en_core_web_lg``.
    binary
        Whether the file is binary. Default: if it is named .bin.
    """
    printed = PrintedText(words)
    spellings = {word: _spellings(word) for word in dict.fromkeys(printed.written)}
    wanted = {part for options in spellings.values() for parts in options for part in parts}
    path = Path(vectors).expanduser()
    report: dict[str, Any] = {"lower_cased": printed.lower_cased}
    if path.is_file():
        limit = 2 if outlining(files=[path]) else None
        source, (width, known) = path.name, _from_file(path, wanted, binary, limit)
    elif str(vectors).isidentifier() or (path / "config.cfg").is_file():
        pipeline = find_pipeline(str(path))
        source, (width, known) = f"spaCy {Path(pipeline.name).name}", _from_pipeline(pipeline, wanted)
        report["revision"] = pipeline.revision
    else:
        raise InputError(f"{path} is neither a file of word vectors nor a spaCy pipeline. Check the path.")
    if outlining(revision=report.get("revision")):
        return stand_in(words, width)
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
    missing = [bare(word) for word in printed.written if word not in found]
    if len(missing) > 0.05 * len(words):
        message = (
            f"{source} lacks {len(missing)} of {len(words)} words (first: {missing[0]!r}). They get zeros."
        )
        warnings.warn(message, AnalysisWarning, stacklevel=2)
    zeros = np.zeros_like(next(iter(found.values())))
    report |= {"not_found": sorted(set(missing)), "n_not_found": len(missing)}
    values = [found.get(word, zeros) for word in printed.written]
    return as_features(words, values, kind="static", language_model=source, **report)


def _spellings(word: str) -> list[list[str]]:
    """Ways to look a word up, best first. GloVe and spaCy list "didn't" as "did" and "n't"."""
    core = bare(word)
    plain = core.replace("’", "'")
    # The apostrophe of a clitic belongs to it: "'s" is not the letter s, nor "l'" the letter l.
    clitic = re.match(r"'(s|t|m|d|re|ve|ll)\b(?!')|\w+'$", word.replace("’", "'").lower())
    parts = re.sub(r"(n't|'\w+)$", r" \1", plain).replace("-", " ")
    first = [clitic[0]] if clitic else []
    return [first, [core], [plain], [plain.lower()], parts.split(), parts.lower().split()]


def _from_pipeline(pipeline: Pipeline, wanted: Collection[str]) -> tuple[int, dict[str, np.ndarray]]:
    vocab = pipeline.load(exclude=[*pipeline.components, "senter"]).vocab
    advice = "Use a pipeline ending in _lg, or a GloVe, word2vec or fastText file."
    if not vocab.vectors.size:
        raise InputError(f"The spaCy pipeline '{pipeline.name}' has no word vectors. {advice}")
    strings, rows = vocab.strings, vocab.vectors.key2row
    n_words = len({(strings[key].casefold() if key in strings else key, row) for key, row in rows.items()})
    if n_words > _PRUNED * (n_rows := len(set(rows.values()))):
        raise InputError(
            f"The spaCy pipeline '{pipeline.name}' has a pruned table: {n_words:,} words share {n_rows:,} "
            f"vectors, so different words would get the same features. {advice}"
        )
    return vocab.vectors.shape[1], {word: vocab.get_vector(word) for word in wanted if vocab.has_vector(word)}


def _from_file(
    path: Path, wanted: Collection[str], binary: bool | None, limit: int | None
) -> tuple[int, dict[str, np.ndarray]]:
    """The vectors' length, and those wanted among the first ``limit`` entries."""
    try:
        if binary or (binary is None and ".bin" in path.suffixes):
            from gensim.models import KeyedVectors

            # Unlike KeyedVectors.load, this unpickles nothing.
            table = KeyedVectors.load_word2vec_format(
                str(path.resolve()), binary=True, unicode_errors="replace", limit=limit
            )
            return table.vector_size, {word: table[word] for word in wanted if word in table}
        return _from_text(path, wanted, limit)
    except (ValueError, EOFError, OSError, MemoryError, LZMAError, zlib.error) as error:
        raise InputError(
            f"{path} is not a complete GloVe or word2vec file ({str(error)[:120]}). Unpack a .zip, set "
            "binary= to match the file, or export a gensim model with save_word2vec_format."
        ) from error


def _from_text(path: Path, wanted: Collection[str], limit: int | None) -> tuple[int, dict[str, np.ndarray]]:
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
        lines = filter(bytes.strip, chain([] if header else [first], file))
        for count, line in enumerate(islice(lines, limit), 1):
            if count == 1 and len(np.array(line.split()[-width:], dtype=np.float32)) < width:
                raise ValueError(f"entry 1 has fewer than {width} numbers")
            word = keys.get(line.split(None, 1)[0])
            if word is None or word in known:
                continue
            values = line.split()[1:]
            if len(values) == width:
                known[word] = np.array(values, dtype=np.float32)
            elif len(values) < width or re.fullmatch(rb"-?\d+\.\d+", values[0]):  # else a key with spaces
                raise ValueError(f"entry {count} has {len(values)} numbers, not {width}")
    if header and limit is None and count != int(fields[0]):
        raise ValueError(f"it has {count} entries, not the {int(fields[0])} that its first line states")
    return width, known
