import string

import meg_xr as mx


def test_words_are_the_transcripts_without_punctuation(words):
    for story, transcript in mx.simulate.transcripts().items():
        rows = words[words["story"] == story]
        assert rows["text"].tolist() == [word.strip(string.punctuation) for word in transcript.split()]
        assert rows["sequence_id"].nunique() == transcript.count(".") + transcript.count("?")
        assert 300 <= len(rows) <= 400


def test_timing_is_like_speech(words):
    gaps = words.groupby("story")["onset"].diff(-1).mul(-1).dropna()
    assert 0.27 < gaps.median() < 0.33
    assert (gaps >= words["duration"][gaps.index] - 1e-9).all()
