"""Features of a word on its own: length, frequency and a random vector per type."""

import string

import numpy as np
import pandas as pd
import xarray as xr
import xxhash

from meg_xr.errors import InputError
from meg_xr.features.arrays import as_features, check_count
from meg_xr.features.prose import Prose

MAX_DIMENSIONS = 16_384
_PUNCTUATION = string.punctuation + "“”‘’«»…—–¿¡。，！？ "


def bare_words(words: pd.DataFrame) -> list[str]:
    """The written words without the punctuation around them, which is not heard."""
    return [word.strip(_PUNCTUATION) or word for word in Prose(words).written]


def length(words: pd.DataFrame) -> xr.DataArray:
    """The number of characters in each word."""
    return as_features(words, [len(word) for word in bare_words(words)], ["length"], kind="length")


def frequency(words: pd.DataFrame, *, language: str = "en") -> xr.DataArray:
    """wordfreq's Zipf value: log10 of occurrences per billion words, and 0 for a word it does not know."""
    from wordfreq import zipf_frequency

    bare = bare_words(words)
    try:
        values = [zipf_frequency(word, language) for word in bare]
    except (LookupError, ValueError) as error:
        raise InputError(
            f"wordfreq has no list for language={language!r}. Use a code such as 'fr'."
        ) from error
    except ImportError as error:
        raise InputError(
            f"language={language!r} needs a word splitter: pip install 'wordfreq[cjk]'"
        ) from error
    return as_features(words, values, ["frequency"], kind="frequency")


def random_vectors(words: pd.DataFrame, dimensions: int = 768, seed: int = 0) -> xr.DataArray:
    """A standard normal vector per word type, ignoring case. It depends on the word and the seed alone."""
    check_count("dimensions", dimensions, 1, MAX_DIMENSIONS)
    check_count("seed", seed, 0, 2**63 - 1)
    codes, types = pd.factorize(np.array([word.casefold() for word in bare_words(words)], dtype=object))
    generators = (np.random.default_rng([seed, xxhash.xxh3_64_intdigest(word.encode())]) for word in types)
    vectors = np.stack([rng.standard_normal(dimensions, dtype=np.float32) for rng in generators])
    return as_features(words, vectors[codes], kind="random")
