import numpy as np
import pytest
import spacy

from meg_xr import InputError, features
from meg_xr.features import syntax

TREES = """
(ROOT (S (NP (DT The) (NN dog)) (VP (VBD did) (RB n't) (VP (VB chase) (NP (DT a) (JJ red) (NN ball)))) (. .)))
( (S (NP (PRP It)) (VP (VBD slept) (NP (-NONE- *T*))) (. .)))
"""


def labels(space):
    assert (space.sum("feature") == 1).all()
    return " ".join(space.idxmax("feature").values)


@pytest.fixture
def dog(table):
    return table(a="The dog didn't chase a red ball It slept").assign(sentence=[0] * 7 + [1] * 2)


def test_a_worked_example_maps_tokens_back_to_heard_words(dog):
    assert labels(features.pos(dog)) == "DET NOUN AUX VERB DET ADJ NOUN PRON VERB"
    assert labels(features.dep(dog)) == "det nsubj aux ROOT det amod dobj nsubj ROOT"
    # "didn't" completes two one-token subtrees; "ball" completes its own and the verb's.
    assert features.node_count(dog).values.ravel().tolist() == [1, 1, 2, 0, 1, 1, 2, 1, 1]


def test_punctuation_completes_no_subtree(dog):
    aligned = features.align_transcripts(
        dog.drop(columns="sentence"), "The dog didn't chase a red ball. It slept!"
    )
    assert features.node_count(aligned).equals(features.node_count(dog))


def test_without_marked_sentences_the_labels_are_spacys_own(words):
    nlp = spacy.load("en_core_web_sm")
    tokens = [
        token for _, story in words.groupby("story", sort=False) for token in nlp(" ".join(story["text"]))
    ]
    assert labels(features.pos(words)).split() == [token.pos_ for token in tokens]
    assert labels(features.dep(words)).split() == [token.dep_ for token in tokens]
    ends = [sum(other.right_edge == token for other in token.doc) for token in tokens]
    assert features.node_count(words).values.ravel().tolist() == ends


def test_the_features_share_one_parse(table):
    words, before = table(a="Only this test has these words"), syntax._parse_texts.cache_info().misses
    for feature in (features.pos, features.dep, features.complexity, features.syntactic_surprisal):
        feature(words)
    assert syntax._parse_texts.cache_info().misses == before + 1


def test_bracketed_trees_count_the_phrases_that_close(dog, tmp_path):
    (tmp_path / "a.mrg").write_text(TREES)
    expected = np.array([0, 1, 0, 0, 0, 0, 4, 1, 2])
    for trees in (tmp_path, {"a": TREES}):
        np.testing.assert_array_equal(features.node_count(dog, trees=trees)[:, 0], expected)
    kept = [0, 2, 3, 4, 5, 7, 8]  # the phrases of untimed words go to no one
    np.testing.assert_array_equal(features.node_count(dog.iloc[kept], trees=TREES)[:, 0], expected[kept])


@pytest.mark.parametrize(
    ("trees", "message"),
    [
        (TREES[:-3], "brackets at line 3"),
        (TREES + ")", "brackets at line 4"),
        ("(S (N cats) (V purr))", "Only 0%"),
    ],
)
def test_broken_or_wrong_trees_are_refused(dog, trees, message):
    with pytest.raises(InputError, match=message):
        features.node_count(dog, trees=trees)


def test_complexity_is_node_count_length_and_frequency(dog):
    parts = [features.node_count(dog), features.length(dog), features.frequency(dog)]
    np.testing.assert_array_equal(features.complexity(dog), np.hstack(parts))


def test_syntactic_surprisal_is_counted_on_the_other_story(table):
    words = table(a="The dog slept", b="The old dog")  # DT NN VBD, and DT JJ NN
    unigram = (1 + 3 / 4) / (3 + 3)  # a tag seen once, among three of three kinds; four tags exist
    expected = [(1 + unigram) / 2, (0 + unigram) / 2, (3 / 4) / (3 + 3)]
    np.testing.assert_allclose(
        features.syntactic_surprisal(words, order=2)[:3, 0], -np.log2(expected), rtol=1e-6
    )


def test_a_pipeline_folder_that_changes_is_parsed_afresh(dog, tmp_path):
    nlp = spacy.load("en_core_web_sm", exclude=["ner", "lemmatizer", "senter"])
    nlp.to_disk(tmp_path)
    assert labels(features.pos(dog, pipeline=tmp_path)).split()[1] == "NOUN"
    nlp.get_pipe("attribute_ruler").add([[{"LOWER": "dog"}]], {"POS": "X"})
    nlp.to_disk(tmp_path)
    assert labels(features.pos(dog, pipeline=tmp_path)).split()[1] == "X"


def test_a_missing_pipeline_gives_the_install_command(dog):
    with pytest.raises(InputError, match="python -m spacy download xx_absent_sm"):
        features.pos(dog, pipeline="xx_absent_sm")
