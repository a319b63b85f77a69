"""Which rows of one file are words, which mark the signal, and what is said of the others."""

import json

import pandas as pd
import pytest

from meg_xr import InputError
from meg_xr.errors import AnalysisWarning
from meg_xr.io.word_file import Reading, read_word_file

TALE = ["the", "heron", "stood", "still"]


def read(columns, **options):
    """A table with a row each second, unless it has its own times."""
    table = pd.DataFrame(columns)
    times = {"onset": range(len(table)), "duration": 0.25}
    return read_word_file(
        table.assign(**{k: v for k, v in times.items() if k not in table}), Reading(**options)
    )


def texts(columns, **options):
    return read(columns, **options).table["text"].tolist()


def whisper(tmp_path, *segments):
    """Each entry lasts a second."""
    clock = iter(range(100))
    timed = [[{"word": text, "start": (t := next(clock)), "end": t + 1} for text in own] for own in segments]
    (tmp_path / "a.json").write_text(json.dumps({"segments": [{"words": words} for words in timed]}))
    return read_word_file(tmp_path / "a.json", Reading())


def test_markers_and_punctuation_are_not_words():
    markers = ["", "n/a", "sp", "SP", "!SIL", "{CG}", "[door slams]", "<NOISE>", "(laughs)", "sentence_end"]
    assert texts({"word": ["so", *markers, "...", "—", "。", "«", "+", "♪", "on"]}) == ["so", "on"]


def test_words_that_resemble_markers_are_words():
    words = ["&", "%", "$", "7", "Sil", "(almost)", "[in", "full]", "None", "NA", "好", "🐦", "'em"]
    assert texts({"word": words}) == words


@pytest.mark.parametrize(
    "conditions",
    [
        ["sentence", "sentence", "word", "word"],
        ["words", "phrase", "words", "phrase"],
        ["audio", "visual", "audio", "visual"],
        ["phonological", "word", "pseudoword", "word"],
        ["no_response", "response_left", "two_syllables", "sound_related"],
        ["good", "bad", "edge", "bad"],
    ],
)
@pytest.mark.parametrize("column", ["kind", "trial_type"])
def test_the_words_of_every_condition_are_kept(column, conditions):
    found = read({"word": TALE, column: conditions})
    assert found.table["text"].tolist() == TALE and found.bad_spans == ()


@pytest.mark.parametrize(
    ("word", "other", "text"),
    [
        ("word", "phoneme", "DH"),
        ("WordOnset", "PhonemeOnset", "DH"),
        ("word_onset_02", "syllable_onset_02", "her"),
        ("word_onset", "word_offset", "the"),
        ("Ann - words", "Ann - phones", "DH"),
        ("stimulus", "response", "yes"),
        ("word", "button/left", "yes"),
        ("word", "sentence", "the heron stood still"),
        ("word", "question", "Did it move?"),
        ("word", "trigger", "255"),
        ("word", "playback", "one.ogg"),
    ],
)
def test_other_events_with_text_are_not_words(word, other, text):
    found = read({"value": [text, *TALE, text], "Type": [other, *[word] * 4, other]}, text="value")
    assert found.table["text"].tolist() == TALE
    assert found.understood["left_out"] == [
        {"reason": "another kind of event", "count": 2, "examples": [other]}
    ]


def test_rows_of_a_kind_that_starts_with_a_word_are_another_level():
    table = {"onset": [0, 0, 1, 2, 2, 3], "word": ["one", *TALE[:2], "two", *TALE[2:]]}
    assert texts(table | {"type": ["sentence", "word", "word"] * 2}) == TALE
    assert texts({"onset": 0, "word": TALE, "type": ["filler", "word"] * 2}) == TALE


def test_a_column_that_repeats_the_words_names_no_kinds():
    words = ["a", "word", "sound", "bad", "phone", "response"]
    assert texts({"word": words, "trial_type": words}) == words


def test_the_tokens_of_a_word_give_one_row_without_the_values_of_single_tokens():
    table = {
        "onset": [0, 1, 1, 2, 3],
        "word": ["a", "heron", "heron", "a", "a"],
        "piece_bits": [1, 2, 3, 4, 5],
    }
    found = read(table | {"voice": "Ann"}).table
    assert found["text"].tolist() == ["a", "heron", "a", "a"] and set(found["voice"]) == {"Ann"}
    assert found["piece_bits"].fillna(-1).tolist() == [1, -1, 4, 5]
    assert texts({"onset": 0, "word": "a", "story": ["x", "y"]}) == ["a", "a"]


@pytest.mark.parametrize("tokens", [["Ġher", "on"], ["▁her", "on"], ["her", "##on"]])
def test_a_column_of_tokens_is_refused(tokens):
    with pytest.raises(InputError, match="holds tokens.*text="):
        read({"token": tokens})


def test_whispers_pieces_join_their_word_and_punctuation_takes_no_time(tmp_path):
    found = whisper(tmp_path, [" «", "A", " well", "-fed", " heron", ",", " it"], ["Stood", " still", " ."])
    assert found.table[["text", "onset", "duration"]].values.tolist() == [
        ["«A", 1, 1],
        ["well-fed", 2, 2],
        ["heron,", 4, 1],
        ["it", 6, 1],
        ["Stood", 7, 1],
        ["still", 8, 1],
    ]


@pytest.mark.parametrize("words", [TALE, ["我", "用", " Python", "写"]])
def test_nothing_is_joined_where_words_have_no_leading_spaces(tmp_path, words):
    assert whisper(tmp_path, [*words, "."]).table["text"].tolist() == [word.strip() for word in words]


@pytest.mark.parametrize(
    "name",
    ["bad", "BAD_blink", "Bad Interval/", "badness", "EDGE boundary", "edge", "boundary", "New Segment/"],
)
@pytest.mark.parametrize(("column", "others"), [("trial_type", "word"), ("type", "item"), ("value", "7")])
def test_marks_of_bad_signal_and_joins_become_spans(column, others, name):
    found = read({"word": ["bad", "n/a", "edge"], column: [others, name, others]})
    assert found.table["text"].tolist() == ["bad", "edge"]
    assert found.bad_spans == ((1, 0.25, name),)


def test_words_and_annotations_may_share_a_column():
    words = ["bad", "Bad", "badly", "badge", "bad,", "edge", "Edges", "boundary"]
    marks = ["BAD", "bad_blink", "BadSegment", "bad muscle", "EDGE boundary", "New Segment/", "boundary"]
    found = read({"trial_type": words + marks, "duration": [0.2] * 14 + [None]}, text="trial_type")
    assert found.table["text"].tolist() == words
    assert [name for _, _, name in found.bad_spans] == marks and found.bad_spans[-1][:2] == (14, 0)
    assert texts({"value": ["A", "BAD", "EDGE", "BAD_blink"]}, text="value") == ["A", "BAD", "EDGE"]
    assert texts({"word": ["a", "BAD", "bad-tempered", "BAD_blink"]}) == ["a", "BAD", "bad-tempered"]


def test_a_pause_in_a_condition_named_bad_marks_nothing():
    assert read({"word": ["a", "sp", "b"], "trial_type": "bad"}).bad_spans == ()


def test_spans_are_in_seconds_whatever_the_tables_unit_and_decimal_mark(tmp_path):
    (tmp_path / "a.csv").write_text("Word;Start;End;Type\na;500,5;750;word\n;1.250;1.750;BAD\n")
    assert read_word_file(tmp_path / "a.csv", Reading(unit="ms")).bad_spans == ((1.25, 0.5, "BAD"),)


@pytest.mark.parametrize("packed", [False, True])
def test_what_was_understood_accounts_for_every_row(tmp_path, packed):
    rows = [
        ("n/a", "word", "so"),
        (1, "word", "the"),
        (1, "phoneme", "DH"),
        (2, "word", "sp"),
        (3, "BAD_x", ""),
    ]
    rows += [(4, "word", "grey"), ("n/a", "word", "old"), ("n/a", "word", "old"), (5, "word", "heron")]
    lines = ["onset\tduration\ttrial_type" + ("" if packed else "\tword")]
    for onset, kind, text in rows:
        fields = str({"kind": kind, "word": text}) if text else kind
        lines.append(f"{onset}\t0.5\t" + (fields if packed else f"{kind}\t{text}"))
    (path := tmp_path / "a.tsv").write_text("\n".join(lines))
    with pytest.warns(AnalysisWarning, match="3 word"):
        found = read_word_file(path, Reading())
    assert json.loads(json.dumps(found.understood)) == {
        "source": str(path),
        "columns": {"text": "word", "onset": "onset", "duration": "duration", "unit": "s"},
        "left_out": [
            {"reason": "another kind of event", "count": 1, "examples": ["phoneme"]},
            {"reason": "a pause, punctuation or a marker", "count": 1, "examples": ["sp"]},
            {"reason": "a bad stretch or a join", "count": 1, "examples": ["BAD_x"]},
            {"reason": "a word without an onset", "count": 3, "examples": ["so", "old"]},
        ],
    }
    assert found.table["text"][2] == "grey"
    assert found.bad_spans == ((3, 0.5, "BAD_x"),)


def test_story_names_that_differ_by_case_or_spacing_are_one_story():
    names = ["The Pond", "the pond", "THE  POND", "The\N{NO-BREAK SPACE}Pond ", "The Ponds"]
    assert read({"word": list("abcde"), "story": names}).table["story"].tolist() == [
        *["The Pond"] * 4,
        "The Ponds",
    ]


def test_milliseconds_are_not_taken_for_seconds_where_many_stories_share_a_clock():
    rows = [(f"s{story}", 7 * story + 300 * i, f"w{i}") for story in range(40) for i in range(10)]
    table = pd.DataFrame(rows, columns=["story", "onset", "word"])
    with pytest.raises(InputError, match="300 s apart.*unit='ms'"):
        read(table)
    shuffled = pd.DataFrame({"onset": range(400), "word": "a"}).sample(frac=1, random_state=0)
    assert read(shuffled).table["onset"].tolist() == shuffled["onset"].tolist()
