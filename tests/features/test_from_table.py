import numpy as np
import pandas as pd
import pytest

from meg_xr import InputError
from meg_xr.features import align_transcripts, from_table


@pytest.fixture
def frame(words, rng):
    return pd.DataFrame(rng.normal(size=(len(words), 2)).round(2), index=words.index, columns=["a", "b"])


def test_every_form_gives_the_same_features(words, frame, tmp_path):
    shuffled = frame.sample(frac=1, random_state=0)
    np.save(tmp_path / "own.npy", frame.to_numpy())
    shuffled.to_csv(tmp_path / "labelled.csv", sep=";", decimal=",", encoding="utf-8-sig")
    shuffled.rename_axis(None).to_csv(tmp_path / "unnamed.csv")
    frame.assign(Word=words["text"]).to_csv(tmp_path / "ordered.tsv", sep="\t", index=False)
    frame.reset_index(drop=True).to_csv(tmp_path / "numbered.csv")
    spoken = shuffled.assign(word=words["text"]).rename_axis("word_label")
    spoken.to_csv(tmp_path / "saved.csv")
    forms = [
        spoken.reset_index(),
        shuffled,
        shuffled.reset_index(),
        frame.reset_index(drop=True),
        frame.set_index(words["text"]),
    ]
    for source in [*forms, frame.to_numpy(), from_table(words, frame).T, *tmp_path.iterdir()]:
        np.testing.assert_allclose(from_table(words, source), frame, atol=1e-6, err_msg=str(source))
    assert from_table(words[3:], shuffled, columns=["b"]).equals(from_table(words[3:], frame["b"]))


def test_words_added_from_a_transcript_have_labels_to_join_on(table):
    words = table(a="owls hoot")
    aligned = align_transcripts(words.assign(word_label=words.index), "old owls often hoot")
    ratings = aligned[["word_label"]].assign(rating=[1, 2, 3, 4])[::-1].reset_index(drop=True)
    assert from_table(aligned, ratings).values.ravel().tolist() == [1, 2, 3, 4]


def test_numeric_labels_are_joined_not_counted(words, frame):
    words = words.reset_index(drop=True)
    np.testing.assert_allclose(from_table(words, frame.reset_index(drop=True)[::-1]), frame, atol=1e-6)
    np.testing.assert_allclose(from_table(words[::-1], frame.to_numpy()), frame, atol=1e-6)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frame: frame[1:], "lacks 1 of the words .first: mill/0000, 'The'"),
        (lambda frame: frame.to_numpy().T, "2 rows for 18 words"),
        (lambda frame: pd.concat([frame, frame]), "repeats the label"),
        (lambda frame: frame.rename(index=str.upper), "indexed by labels such as"),
        (lambda frame: frame.assign(word_label="tale/1").reset_index(drop=True), "in 'word_label', but"),
        (lambda frame: frame.assign(text="The"), "'The' for the word mill/0001, which is 'old'"),
        (lambda frame: frame.assign(a=np.nan), "no finite number for 18"),
        (lambda frame: frame.assign(a=1e300), "no finite number for 18"),
        (lambda frame: frame.assign(a="high"), "'high' in the column 'a' is not a number"),
        (lambda frame: frame.to_numpy()[None], "must hold numbers as .word, feature."),
    ],
)
def test_rows_that_do_not_match_the_words_are_refused(words, frame, spoil, message):
    with pytest.raises(InputError, match=message):
        from_table(words, spoil(frame))


def test_pickled_arrays_are_refused(words, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}] * len(words)), allow_pickle=True)
    with pytest.raises(InputError, match="not a .npy file of numbers"):
        from_table(words, tmp_path / "objects.npy")
