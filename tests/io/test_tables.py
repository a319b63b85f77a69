import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meg_xr import InputError
from meg_xr.io.tables import numbers, read_table

WORDS = [
    "None",
    "null",
    "NA",
    "nan",
    "true",
    "it's",
    "one,",
    "a;b",
    "#",
    "007",
    "été",
    "=1+1",
    'say "hi"',
    '"no',
]


def saved(tmp_path, content, encoding="utf-8"):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode(encoding))
    return path


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(st.tuples(st.sampled_from(WORDS), st.integers(-(10**6), 10**6)), min_size=1, max_size=8),
    delimiter=st.sampled_from(",;\t|"),
    comma=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from([[], [["My words"]], [["Exported", "today", ""], ["", "", ""]]]),
    gap=st.sampled_from([[], [[]], [["", "", ""]]]),
)
def test_a_table_reads_the_same_however_it_was_saved(
    tmp_path_factory, rows, delimiter, comma, quoting, newline, encoding, title, gap
):
    body = [[word, f"{n / 100:.2f}".replace(".", "," if comma else "."), n] for word, n in rows]
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter, quoting=quoting, lineterminator=newline)
    writer.writerows([*title, ["word", "x", "n"], body[0], *gap, *body[1:], *gap])
    table = read_table(saved(tmp_path_factory.getbasetemp(), buffer.getvalue(), encoding))
    assert table["word"].tolist() == [word for word, _ in rows]
    assert table["x"].tolist() == [n / 100 for _, n in rows]
    assert table["n"].tolist() == [n for _, n in rows]


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_stray_quotes_swallow_no_rows(tmp_path, delimiter):
    words = ['"Hello', "there", 'you"', 'said"', '"', "she"]
    lines = [f"{word}{delimiter}{i}" for i, word in enumerate(words)]
    assert read_table(saved(tmp_path, "\n".join([f"word{delimiter}x", *lines])))["word"].tolist() == words


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_two_stray_quotes_in_a_line_swallow_no_cells(tmp_path, delimiter):
    content = 'word x next\n"Go 1 on"\non" 2 she'.replace(" ", delimiter)
    assert read_table(saved(tmp_path, content)).values.tolist() == [['"Go', 1, 'on"'], ['on"', 2, "she"]]


def test_a_quoted_cell_may_hold_a_line_break_and_rows_keep_their_lines(tmp_path):
    table = read_table(saved(tmp_path, 'word,x,note\na,1,"two\nlines"\n\nb,2,\n'))
    assert table["note"].tolist() == ["two\nlines", ""]
    assert table.index.tolist() == [2, 5]


def test_numbered_columns_and_unnamed_row_labels_are_a_header(tmp_path):
    table = read_table(saved(tmp_path, "Vectors\n,0,1\na/0000,0.5,1.5\na/0001,2.5,3.5\n"))
    assert table.to_dict("list") == {"column_1": ["a/0000", "a/0001"], "0": [0.5, 2.5], "1": [1.5, 3.5]}


def test_commas_in_titles_and_numbers_do_not_outvote_the_delimiter(tmp_path):
    table = read_table(saved(tmp_path, "Pond, a tale\nAnn, reading\nword;x\na;0,5\nb;1,5\n"))
    assert table.values.tolist() == [["a", 0.5], ["b", 1.5]]


def test_a_single_column_is_a_table(tmp_path):
    assert read_table(saved(tmp_path, "surprisal\n1.5\n2.5\n"))["surprisal"].tolist() == [1.5, 2.5]
    assert read_table(saved(tmp_path, "surprisal\n1,5\n2,5\n"))["surprisal"].tolist() == [1.5, 2.5]


def test_a_comma_that_could_be_either_mark_is_settled_by_the_user_or_the_table(tmp_path):
    path = saved(tmp_path, "word;x\na;1,250\nb;2,500\n")
    with pytest.raises(InputError, match="line 2: '1,250'.*decimal="):
        read_table(path)
    assert read_table(path, decimal=",")["x"].tolist() == [1.25, 2.5]
    assert read_table(path, decimal=".")["x"].tolist() == [1250, 2500]
    assert read_table(saved(tmp_path, "x;y;z\n1,250;0,5;1.250\n")).iloc[0].tolist() == [1.25, 0.5, 1250]


def test_a_row_of_totals_is_not_data_but_the_word_total_is(tmp_path):
    rows = "word,x\na,1\nb,2\nc,4\n"
    assert len(read_table(saved(tmp_path, rows + "Total,7\n"))) == 3
    assert len(read_table(saved(tmp_path, rows + "Total,5\n"))) == 4


def test_missing_numbers_are_nan_and_other_text_is_named(tmp_path):
    table = read_table(saved(tmp_path, "word,x,y\na,1.5,1\nb,n/a,#DIV/0!\nc,,2\n"))
    np.testing.assert_array_equal(table["x"], [1.5, np.nan, np.nan])
    with pytest.raises(InputError, match="line 3: '#DIV/0!'"):
        numbers(table["y"], "table.csv")


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        ("", "utf-8", "is empty"),
        ("word,x\na,1\ncafé,2\n", "cp1252", "line 3: this is not UTF-8"),
        ("word,x\na,1\nb,2\none,,3\n", "utf-8", "line 4: 3 cell"),
        ("word,x,y\na,1,2\nb,2,3\nc,3", "utf-8", "line 4: 2 cell"),
        ("word,x,y\na,1,5,2,5\nb,2,5,3,5\n", "utf-8", "line 2: 5 cell"),
        ('x,word,note\n1,a,b\n2,"one,"\n', "utf-8", "line 3: 2 cell"),
        ("0.5,1.5\n2.5,3.5\n", "utf-8", "line 1: the table starts with numbers"),
        ("word,x,x\na,1,2\n", "utf-8", "two columns are named 'x'"),
    ],
)
def test_a_malformed_table_is_refused_with_its_place(tmp_path, content, encoding, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, content, encoding))


def test_frank2015_is_tab_separated_despite_its_name(real_data):
    table = read_table(real_data / "frank2015/data_EEG.csv")
    assert ((table["reject_data"] == "false") & (table["reject_word"] == "false")).sum() == 32_033
    assert "None" in set(table["word"]) and table["N400"].dtype == float
