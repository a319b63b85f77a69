import numpy as np
import pytest
import wordfreq

from meg_xr import InputError, features


def test_length_and_frequency_ignore_the_punctuation_around_a_word(table):
    words = table(a=["None", '"cat,"', "didn't", "zzqzzq"])
    assert features.length(words).values.ravel().tolist() == [4, 3, 6, 6]
    per_billion = [1e9 * wordfreq.word_frequency(word, "en") for word in ("none", "cat", "didn't")]
    np.testing.assert_allclose(features.frequency(words)[:, 0], [*np.log10(per_billion), 0], atol=0.01)


def test_frequency_follows_the_language(table):
    words = table(a="mouton")
    assert features.frequency(words, language="fr") > features.frequency(words) + 1
    with pytest.raises(InputError, match="no list for language='French'"):
        features.frequency(words, language="French")


@pytest.mark.parametrize("language", ["af", "gl", "gsw", "lb", "nn", "hi-Latn", "", "en_"])
def test_a_neighbouring_languages_list_does_not_stand_in(table, language):
    with pytest.raises(InputError, match=f"no list for language='{language}'"):
        features.frequency(table(a="water"), language=language)


@pytest.mark.parametrize(
    ("language", "listed", "word"),
    [
        ("en-GB", "en", "water"),
        ("pt_BR", "pt", "água"),
        ("deu", "de", "und"),
        ("hr", "sh", "voda"),
        ("no", "nb", "vann"),
    ],
)
def test_other_names_of_a_language_get_its_list(table, language, listed, word):
    assert features.frequency(table(a=word), language=language) == np.float32(
        wordfreq.zipf_frequency(word, listed)
    )


def test_words_in_another_language_than_the_list_or_the_parser_are_refused(table):
    words = table(
        a="nous avons pris le petit bateau de mon père pour aller voir la mer mais il était déjà trop tard et "
        "personne ne voulait partir sans elle"
    )
    assert features.frequency(words, language="fr").min() > 4
    for feature in (features.frequency, features.pos):
        with pytest.raises(InputError, match="for the language 'en'.*look like 'fr'"):
            feature(words)


def test_a_random_vector_depends_on_the_word_and_seed_alone(table):
    first = features.random_vectors(table(a="The cat the"), 2000).values
    np.testing.assert_array_equal(first[0], first[2])
    np.testing.assert_array_equal(first[1], features.random_vectors(table(b="cat"), 2000)[0])
    other = features.random_vectors(table(b="cat"), 2000, seed=1)[0]
    np.testing.assert_allclose(np.cov([first[0], first[1], other]), np.eye(3), atol=0.1)


@pytest.mark.parametrize("text", [None, " "])
def test_a_word_without_text_is_refused_by_name(table, text):
    with pytest.raises(InputError, match="a/0001 has no text"):
        features.length(table(a=["a", text]))
