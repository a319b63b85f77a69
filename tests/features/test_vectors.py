import gzip
import pickle

import numpy as np
import pytest
import spacy
from gensim.models import KeyedVectors
from gensim.test.utils import datapath

from meg_xr import InputError
from meg_xr.errors import AnalysisWarning
from meg_xr.features import static


@pytest.fixture(scope="module")
def glove():
    return KeyedVectors.load_word2vec_format(datapath("test_glove.txt"), no_header=True)


@pytest.mark.parametrize("name", [None, "v.txt", "v.vec.gz", "v.txt.bz2", "v.txt.xz", "v.bin", "v.bin.gz"])
def test_every_file_form_gives_gensims_vectors(table, glove, tmp_path, name):
    path = tmp_path / name if name else datapath("test_glove.txt")
    if name:
        glove.save_word2vec_format(str(path), binary=".bin" in name, write_header="bz2" not in name)
    with pytest.warns(AnalysisWarning, match="lacks 1 of 4 words"):
        found = static(table(a="The people, two-year wormhole"), path)
    expected = [glove["the"], glove["people"], (glove["two"] + glove["year"]) / 2, np.zeros(50)]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert found.attrs["not_found"] == ["wormhole"]
    assert found.attrs["language_model"] == (name or "test_glove.txt")


def test_case_is_kept_where_the_file_has_it_and_keys_may_hold_spaces(table, tmp_path):
    (tmp_path / "v.txt").write_bytes("\ufeffbill 1 2\r\nat home 9 9\r\nBill 3 4\r\nat 5 6\r\n\r\n".encode())
    assert static(table(a="Bill BILL at"), tmp_path / "v.txt").values.tolist() == [[3, 4], [1, 2], [5, 6]]


def test_capitals_and_clitics_find_their_own_entries(table, tmp_path):
    (tmp_path / "v.txt").write_text("US 1\nus 2\ns 3\n's 4\nlet 5\nI 6\ni 7\n".replace("\n", " 0\n"))
    assert static(table(a="LET 'S LET US I"), tmp_path / "v.txt").values[:, 0].tolist() == [5, 4, 5, 2, 6]


def test_a_pipelines_vectors_are_taken_unless_they_are_absent_or_pruned(table, tmp_path, rng):
    nlp, words = spacy.blank("en"), table(a="oar Oar keel mast")
    nlp.to_disk(tmp_path)
    with pytest.raises(InputError, match="has no word vectors"):
        static(words, tmp_path)
    vectors = rng.normal(size=(3, 4)).astype(np.float32)
    for word, vector in zip(("oar", "keel", "mast"), vectors, strict=True):
        nlp.vocab.set_vector(word, vector)
    nlp.vocab.vectors.add(nlp.vocab.strings.add("Oar"), row=nlp.vocab.vectors.find(key="oar"))
    nlp.to_disk(tmp_path)
    found = static(words, tmp_path)
    np.testing.assert_array_equal(found, vectors[[0, 0, 1, 2]])
    assert (found.attrs["language_model"], found.attrs["not_found"]) == (f"spaCy {tmp_path.name}", [])
    nlp.vocab.prune_vectors(2)
    nlp.to_disk(tmp_path)
    with pytest.raises(InputError, match="pruned table.*share 2 vectors"):
        static(words, tmp_path)
    with pytest.raises(InputError, match="pruned table.*ending in _lg"):
        static(words, "en_core_web_md")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.txt", b"", "no numbers"),
        ("v.txt", b"a 1 2\ncat 1", "entry 2 has 1 numbers"),
        ("v.txt", b"3 2\ncat 1 2\n", "1 entries, not the 3"),
        ("v.txt", b"cat nan 2\n", "not finite"),
        ("v.txt", b"chat 1 2\n", "none of the words"),
        ("v.txt.gz", gzip.compress(b"cat 1 2\n")[:-9], "not a complete"),
        ("v.bin", b"2 2\ncat \0\0", "not a complete"),
        ("v.model", pickle.dumps({"cat": [1, 2]}), "export a gensim model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_foreign_file_is_refused(table, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        static(table(a="cat"), tmp_path / name)
