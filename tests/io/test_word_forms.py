"""A random word table, saved in a random form, reads back the same or is refused with the cause."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meg_xr import InputError
from meg_xr.io.word_file import Reading, read_word_file

WORDS = [
    "None",
    "NA",
    "bad",
    "boundary",
    "word",
    "time",
    "it's",
    "one,",
    "a;b",
    'a"b',
    '"no',
    "été",
    "12",
    "a!",
]
OTHERS = ["", "sp", "[cough]", ",", "{NS}"]
seeded = settings(max_examples=150, deadline=None, derandomize=True, database=None)
# Text, and the milliseconds since the row before.
tables = st.lists(
    st.tuples(st.sampled_from(WORDS + OTHERS), st.integers(100, 2000)), min_size=3, max_size=12
).map(
    lambda rows: [
        ("go", 40),
        *zip([t for t, _ in rows], np.cumsum([gap for _, gap in rows]).tolist(), strict=True),
    ]
)


def assert_reads_back(path, rows, shift=0, **options):
    found = read_word_file(path, Reading(**options))
    words = [(text, ms) for text, ms in rows if text in WORDS or text == "go"]
    assert found.table["text"].tolist() == [text for text, _ in words]
    np.testing.assert_allclose(found.table["onset"], [(ms + shift) / 1000 for _, ms in words], atol=1e-12)
    np.testing.assert_allclose(found.table["duration"], 0.05)
    return found


@seeded
@given(
    rows=tables,
    names=st.sampled_from(
        [("word", "onset", "duration"), ("TEXT", "Start Time", "End"), ("Label", "tmin", "tmax")]
    ),
    order=st.permutations(range(4)),
    unit=st.sampled_from(["", " (ms)"]),
    mark=st.sampled_from(".,"),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(
        [[], [["Words, timed"], []], [["Listener", "12", "Run", "3"]], [["Time", "", "Other", ""]]]
    ),
    gap=st.sampled_from([[], [[]], [[""] * 4]]),
    totals=st.booleans(),
    fault=st.sampled_from([None, None, None, "cut", "text"]),
)
def test_a_spreadsheet_reads_back_or_is_refused_at_its_fault(
    tmp_path_factory,
    rows,
    names,
    order,
    unit,
    mark,
    delimiter,
    quoting,
    newline,
    encoding,
    title,
    gap,
    totals,
    fault,
):
    def number(ms):
        return str(ms) if unit else f"{ms / 1000:.3f}".replace(".", mark)

    table = [(text, ms, 50 if names[2] == "duration" else ms + 50) for text, ms in rows]
    table += [("Total", sum(row[1] for row in table), sum(row[2] for row in table))] * totals
    body = [[text, number(start), number(last), "Ann"] for text, start, last in table]
    body[0][1] = "soon" if fault == "text" else body[0][1]
    header, first, *rest = (
        [row[i] for i in order] for row in [[names[0], names[1] + unit, names[2], "voice"], *body]
    )
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter, quoting=quoting, lineterminator=newline)
    writer.writerows([*title, header, first[: 3 if fault == "cut" else 4], *gap, *rest, *gap])
    path = tmp_path_factory.mktemp("form") / "a.csv"
    path.write_bytes(buffer.getvalue().encode(encoding))
    if fault:
        with pytest.raises(InputError, match=rf"line {len(title) + 2}: (3 cell|'soon')"):
            read_word_file(path, Reading())
    else:
        found = assert_reads_back(path, rows)
        assert len(found.table) + sum(entry["count"] for entry in found.understood["left_out"]) == len(body)


def praat_text(rows, form, shift, notation):
    """A point tier, which holds things that look like numbers, and then the words."""
    entries = [
        (
            format((ms + shift) / 1000, notation),
            format((ms + shift + 50) / 1000, notation),
            text.replace('"', '""'),
        )
        for text, ms in rows
    ]
    note = '"item [2]: 3 ! ""4""\nxmin = 5"'
    if form == "chronological":
        lines = ['"Praat chronological TextGrid text file"', "-9 99 ! Time domain.", "2 ! Number of tiers."]
        lines += ['"TextTier" "notes" -9 99', '"IntervalTier" "words" -9 99', f"! notes 1:\n1 0 {note}"]
        return "\n".join(lines + [f'\n! words:\n2 {start} {end}\n"{text}"' for start, end, text in entries])
    fields = [("xmin = ", -9), ("xmax = ", 99), ("tiers? ", "<exists>"), ("size = ", 2)]
    fields += [("item []:\nitem [1]:\nclass = ", '"TextTier"'), ("name = ", '"notes"'), *fields[:2]]
    fields += [("points: size = ", 1), ("points [1]:\nnumber = ", 0), ("mark = ", note)]
    fields += [("item [2]:\nclass = ", '"IntervalTier"'), ("name = ", '"words"'), *fields[:2]]
    fields += [("intervals: size = ", len(entries))]
    for i, (start, end, text) in enumerate(entries, 1):
        fields += [(f"intervals [{i}]:\nxmin = ", start), ("xmax=", end), ("text = ", f'"{text}"')]
    lines = [f"{name if form == 'long' else ''}{value} " for name, value in fields]
    return "\n".join(['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *lines])


@settings(seeded, max_examples=60)
@given(
    rows=tables,
    form=st.sampled_from(["long", "short", "chronological"]),
    shift=st.sampled_from([0, -1500]),
    notation=st.sampled_from(["g", "e"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-16"]),
)
def test_a_textgrid_reads_back_and_is_refused_if_cut_short(
    tmp_path_factory, rows, form, shift, notation, newline, encoding
):
    path = tmp_path_factory.mktemp("form") / "a.TextGrid"
    text = praat_text(rows, form, shift, notation).replace("\n", newline)
    path.write_bytes(text.encode(encoding))
    assert assert_reads_back(path, rows, shift).understood["columns"]["tier"] == "words"
    path.write_bytes(text.rpartition(newline)[0].encode(encoding))
    with pytest.raises(InputError, match="cut short"):
        read_word_file(path, Reading())
