import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from praatio import textgrid

import meg_xr as mx
from meg_xr.errors import AnalysisWarning


def saved(tmp_path, content, name="tale.csv"):
    (tmp_path / name).write_text(content, encoding="utf-8")
    return tmp_path / name


def write_textgrid(path, tiers, form="long_textgrid"):
    grid = textgrid.Textgrid()
    for name, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, intervals[-1][1]), reportingMode="silence")
    grid.save(str(path), form, includeBlankSpaces=True)
    return path


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from(["None", "NA", "It s", "été", "one,", 'a"b', "12", "bad"]), st.integers(5, 200)
        ),
        min_size=1,
        max_size=10,
    ),
    form=st.sampled_from(["csv", "ms", "long_textgrid", "short_textgrid", "whisper", "chunks", "gentle"]),
)
def test_every_format_gives_the_same_words_and_times(tmp_path_factory, rows, form):
    folder = tmp_path_factory.mktemp("words")
    texts, starts = [text for text, _ in rows], np.cumsum([gap for _, gap in rows]) / 100
    table = pd.DataFrame({"word": texts, "start": starts, "end": starts + 0.04})
    records = table.to_dict("records")
    if form.endswith("textgrid"):
        intervals = [(r["start"], r["end"], r["word"]) for r in records]
        path = write_textgrid(folder / "tale.TextGrid", {"phones": intervals[-1:], "Words": intervals}, form)
        path.write_text(path.read_text().rstrip())
    elif form == "csv":
        path = saved(folder, table.rename(columns=str.upper).to_csv(index=False))
    elif form == "ms":
        in_ms = pd.DataFrame({"Token": texts, "Onset (ms)": np.round(starts * 1000), "Duration (ms)": 40})
        path = saved(folder, in_ms.to_csv(index=False, sep=";"))
    else:
        content = {
            "whisper": {"segments": [{"words": [r | {"word": f" {r['word']}"}]} for r in records]},
            "chunks": {"chunks": [{"text": r["word"], "timestamp": [r["start"], r["end"]]} for r in records]},
            "gentle": {"words": [r | {"case": "success", "startOffset": 3, "phones": []} for r in records]},
        }
        path = saved(folder, json.dumps(content[form]), "tale.json")
    words = mx.read_words(path)
    assert words["text"].tolist() == texts
    assert words.index.tolist() == [f"tale/{i:04d}" for i in range(len(rows))]
    np.testing.assert_allclose(words[["onset", "duration"]], np.c_[starts, np.full(len(rows), 0.04)])


def test_real_word_tables_need_no_options(real_data):
    folder = real_data / "word-tables"
    podcast = mx.read_words(folder / "podcast_transcript.csv")
    assert len(podcast) == 5136 and (np.diff(podcast["onset"]) < 0).sum() == 18
    prince = mx.read_words(folder / "lppEN_word_information.csv")
    assert len(prince) == 15_376 - 31 and prince["story"].unique().tolist() == list("123456789")
    for section in "15":
        grid = mx.read_words(folder / f"lppEN_section{section}.TextGrid")
        theirs = textgrid.openTextgrid(folder / f"lppEN_section{section}.TextGrid", False).tiers[0].entries
        assert list(zip(grid["text"], grid["onset"], strict=True)) == [
            (entry.label, entry.start) for entry in theirs if entry.label not in "#,"
        ]
    aligned = mx.read_words(folder / "mfa_michael.TextGrid")
    assert aligned["text"].tolist() == ["montreal", "forced", "aligner"]
    assert aligned["onset"].tolist() == [0, 0.55, 0.91]


def test_pauses_get_no_label_and_where_changes_none(tmp_path):
    path = saved(tmp_path, "word,onset,list\nthe,1,0\nsp,2,0\n<sil>,3,0\ncat,4,1\n,5,0\nsat,6,10\n")
    assert mx.read_words(path)["text"].to_dict() == {
        "tale/0000": "the",
        "tale/0001": "cat",
        "tale/0002": "sat",
    }
    assert mx.read_words(path, where={"LIST": "1"}).index.tolist() == ["tale/0001"]


def test_a_word_that_the_aligner_missed_is_left_out_with_a_warning(tmp_path):
    found = [
        {"word": "a", "start": 1},
        {"word": "b", "case": "not-found-in-audio"},
        {"word": "c", "start": 2},
    ]
    with pytest.warns(AnalysisWarning, match="1 word.*entry 2"):
        words = mx.read_words(saved(tmp_path, json.dumps({"words": found}), "tale.json"))
    assert words["text"].to_dict() == {"tale/0000": "a", "tale/0002": "c"}


def test_phoneme_rows_are_not_words_but_the_word_phoneme_is(tmp_path):
    rows = ["onset kind word x", "1 word phoneme 0", "1 phoneme phoneme 0", "2 word b 0", "3 sound n/a 0"]
    path = saved(tmp_path, "\n".join(rows).replace(" ", "\t"), "a.tsv")
    assert mx.read_words(path)["text"].tolist() == ["phoneme", "b"]


def test_times_in_other_units_are_declared(tmp_path):
    path = saved(tmp_path, "word,start,end\na,500,750\nb,1000,1500\n")
    assert mx.read_words(path, unit="ms")["duration"].tolist() == [0.25, 0.5]
    assert mx.read_words(path, unit="samples", sfreq=250)["onset"].tolist() == [2, 4]
    with pytest.raises(mx.InputError, match="unit='ms'"):
        mx.read_words(path)
    with pytest.raises(mx.InputError, match="sfreq="):
        mx.read_words(path, unit="samples")
    with pytest.raises(mx.InputError, match="only 0.5 ms apart"):
        mx.read_words(saved(tmp_path, "word,start\na,0.5\nb,1.0\n"), unit="ms")


def test_a_saved_table_reads_back_with_its_labels(tmp_path):
    words = mx.read_words(saved(tmp_path, "word,onset\na,1\nb,2\nc,3\n"), where={"text": "a|c"})
    words.to_csv(tmp_path / "saved.csv")
    pd.testing.assert_frame_equal(mx.read_words(tmp_path / "saved.csv"), words, check_dtype=False)


def test_files_are_stories_unless_they_name_their_own(tmp_path):
    files = [saved(tmp_path, f"word,onset\n{name},1\n", f"{name}.csv") for name in "ab"]
    assert mx.read_words(files).index.tolist() == ["a/0000", "b/0000"]
    parts = [saved(tmp_path, f"word,onset,story\n{name},1,01\n", f"{name}.csv") for name in "cd"]
    assert mx.read_words(parts)["text"].to_dict() == {"01/0000": "c", "01/0001": "d"}


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "item,onset\na,1\n", {}, r"text=; it has: \['item', 'onset'\]"),
        ("a.csv", "word,when\na,1\n", {}, "onset="),
        ("a.csv", "word,onset\na,1\n", {"story": "part"}, "no column 'part'"),
        ("a.csv", "word,onset\na,1\nb,0:02\n", {}, "line 3: '0:02'"),
        ("a.csv", "word,onset,story\na,1,x\nb,2,\n", {}, "line 3: the word has no 'story'"),
        ("a.csv", "word,onset\na,1\n", {"where": {"word": "("}}, "not a regular expression"),
        ("a.csv", "word,onset\na,1\n", {"where": {"word": "b"}}, r"values include: \['a'\]"),
        ("a.csv", "word,onset\na,1\n", {"where": {"voice": "b"}}, "column 'voice'"),
        ("a.csv", "word,onset\na,1\n", {"unit": "min"}, "unit must be"),
        ("a.json", '{"segments": [{"text": "once upon a time", "start": 0}]}', {}, "word timestamps"),
        ("a.json", "[1, 2", {}, "not valid JSON"),
        ("a.xlsx", "PK", {}, "Save its sheet"),
        ("a.tsv", "onset\ttrial_type\n1\t{'word': open('x', 'w')}\n", {}, "line 2: trial_type is not a dict"),
    ],
)
def test_what_cannot_be_told_is_asked_for(tmp_path, name, content, options, message):
    with pytest.raises(mx.InputError, match=message):
        mx.read_words(saved(tmp_path, content, name), **options)


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_doubtful_textgrids_are_refused(tmp_path, form):
    intervals = [(0, 1, "a"), (1, 2, "b"), (2, 3, "c")]
    path = write_textgrid(tmp_path / "a.TextGrid", {"A - words": intervals, "B - words": intervals}, form)
    with pytest.raises(mx.InputError, match="tier=.*A - words"):
        mx.read_words(path)
    assert len(mx.read_words(path, tier="b - words")) == 3
    path.write_text(path.read_text().rpartition('"b"')[0] + '"b"\n')
    with pytest.raises(mx.InputError, match="cut short"):
        mx.read_words(path, tier="B - words")
