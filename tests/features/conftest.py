import numpy as np
import pandas as pd
import pytest

import meg_xr as mx


@pytest.fixture(scope="session")
def table():
    """Make a word table from each story's words, given as a list or with spaces between them."""

    def make(**stories):
        rows = [
            {"word": f"{story}/{place:04d}", "text": text, "onset": 0.3 * place, "story": story}
            for story, texts in stories.items()
            for place, text in enumerate(texts.split() if isinstance(texts, str) else texts)
        ]
        return pd.DataFrame(rows).set_index("word")

    return make


@pytest.fixture
def words(table):
    return table(
        mill="The old miller counted unbelievably heavy sacks before the old miller counted sheep",
        boat="None of them rowed home",
    )


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def masc(real_data):
    """MEG-MASC's events, and the same aligned to the text that was heard."""
    words = mx.read_words(real_data / "meg-masc")
    return words, mx.features.align_transcripts(words, real_data / "meg-masc/stimuli/text_with_wordlists")
