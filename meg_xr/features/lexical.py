"""Features of a word on its own: length, frequency and a random vector per type."""

import numpy as np
import pandas as pd
import xarray as xr
import xxhash
from pydantic import NonNegativeInt, PositiveInt

from meg_xr.errors import InputError
from meg_xr.features.arrays import as_features, check_count, check_seed, stand_in
from meg_xr.features.kinds import kind, outlining
from meg_xr.features.languages import check_language, word_list
from meg_xr.features.orthography import bare_words

MAX_DIMENSIONS = 16_384


@kind(text_only=True)
def length(words: pd.DataFrame) -> xr.DataArray:
    """The number of characters in each word.

    Parameters
    ----------
    words
        The word table.
    """
    return as_features(words, [len(word) for word in bare_words(words)], ["length"], kind="length")


@kind(libraries=["wordfreq"], text_only=True)
def frequency(words: pd.DataFrame, *, language: str = "en") -> xr.DataArray:
    """wordfreq's Zipf value: log10 of occurrences per billion words, and 0 for a word it does not know.

    Parameters
    ----------
    words
        The word table.
    language
        A wordfreq language code.
    """
    from wordfreq import available_languages, zipf_frequency

    bare = bare_words(words)
    if word_list(language) is None:
        raise InputError(
            f"wordfreq has no list for language={language!r}. It has: {', '.join(sorted(available_languages()))}. "
            "For another language, give your own frequencies to from_table."
        )
    check_language(bare, language, "The frequency list", "Give their language as language=.")
    try:
        values = [zipf_frequency(word, language) for word in bare]
    except ImportError as error:
        raise InputError(
            f"language={language!r} needs a word splitter: pip install 'wordfreq[cjk]'"
        ) from error
    return as_features(words, values, ["frequency"], kind="frequency", language=language)


@kind("random", libraries=["numpy"], text_only=True)
def random_vectors(
    words: pd.DataFrame, dimensions: PositiveInt = 768, seed: NonNegativeInt = 0
) -> xr.DataArray:
    """A standard normal vector per word type, as a control.

    It depends on the word, whatever its case, and on the seed alone.

    Parameters
    ----------
    words
        The word table.
    dimensions
        The vectors' length.
    seed
        For the vectors.
    """
    check_count("dimensions", dimensions, 1, MAX_DIMENSIONS)
    check_seed(seed)
    codes, types = pd.factorize(np.array([word.casefold() for word in bare_words(words)], dtype=object))
    if outlining():
        return stand_in(words, dimensions)
    generators = (np.random.default_rng([seed, xxhash.xxh3_64_intdigest(word.encode())]) for word in types)
    vectors = np.stack([rng.standard_normal(dimensions, dtype=np.float32) for rng in generators])
    return as_features(words, vectors[codes], kind="random", seed=int(seed))
