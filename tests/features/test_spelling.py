import numpy as np
import pytest
import spacy

from meg_xr import features
from meg_xr.features.orthography import PrintedText


def read(words):
    return PrintedText(words).passage(range(len(words))).text


@pytest.mark.parametrize(
    ("given", "printed"),
    [
        ("WE ROWED sp HOME AND I'M TIRED AS I SAID", "we rowed sp home and I'm tired as I said"),
        ('THEY MET MR. LEE. "WHO?" I ASKED', 'They met Mr. lee. "Who?" I asked'),
        ("SONO ARRIVATI I TRENI DELLA SERA", "sono arrivati i treni della sera"),
        ("KIZ İKİ KAPI GÖRDÜ", "kız iki kapı gördü"),
        ("ΕΝΑΣ ΜΙΚΡΟΣ ΛΟΦΟΣ", "ενας μικρος λοφος"),
        ("The BBC said NO to Ann and i", "The BBC said NO to Ann and i"),
    ],
)
def test_only_a_story_in_capitals_loses_them(table, given, printed):
    assert read(table(a=given)) == printed


def test_each_story_is_judged_on_its_own_and_an_acronym_is_no_story_in_capitals(table):
    printed = PrintedText(table(a="GULLS FLEW PAST", b="Then the tide turned on us", c="UNESCO"))
    assert " ".join(printed.written) == "gulls flew past Then the tide turned on us UNESCO"
    assert printed.lower_cased == 3


@pytest.mark.parametrize(
    ("given", "printed"),
    [
        ("我们 买 了 3 本 书 。", "我们买了3本书。"),
        ("私 は コーヒー を 飲み ます", "私はコーヒーを飲みます"),
        ("ฉัน มี แมว 2 ตัว", "ฉันมีแมว 2 ตัว"),
        ("나는 물을 마신다", "나는 물을 마신다"),
        ("the sign 山 means hill", "the sign 山 means hill"),
        ("We ca n't find Ann 's oar , I ’m afraid", "We can't find Ann's oar, I’m afraid"),
        ("we don 't know", "we don't know"),
        ("the boys' oars are goin' out , 'tis true", "the boys' oars are goin' out, 'tis true"),
        ("qu' a -t-il vu jusqu’ à l 'aube", "qu'a-t-il vu jusqu’à l'aube"),
        ("un po' di luce dell' alba", "un po' di luce dell'alba"),
        ("hij komt 's avonds en 't is niet koud", "hij komt 's avonds en 't is niet koud"),
        (
            "it s late and we won t go but you ll see we did nt",
            "it's late and we won't go but you'll see we didn't",
        ),
        ("I DON T THINK I LL GO", "I don't think I'll go"),
        (
            "a green t shirt with the letter s and vitamin d",
            "a green t shirt with the letter s and vitamin d",
        ),
        ("il s en va et j ai peur qu il y a t il", "il s'en va et j'ai peur qu'il y a t il"),
    ],
)
def test_words_are_spaced_as_in_print(table, given, printed):
    assert read(table(a=given)) == printed


@pytest.mark.parametrize(
    ("heard", "text", "printed"),
    [
        ("我们 买 书", "我们 买\n书", "我们买书"),
        ("ฉัน ชอบ ข้าว วัน นี้", "ฉันชอบกินข้าว วันนี้", "ฉันชอบกินข้าว วันนี้"),
        ("ANN LEFT", "Ann 's friend left", "Ann's friend left"),
        ("we left", "THEN WE LEFT", "then we left"),
    ],
)
def test_a_transcript_is_read_as_print_too(table, heard, text, printed):
    assert read(features.align_transcripts(table(a=heard), text)) == printed


def test_the_parser_reads_capitals_and_clitics_as_print(table):
    tokens = spacy.load("en_core_web_sm")("I know that the keeper didn't light us a lamp")
    tags = features.pos(table(a=[token.text.upper() for token in tokens]))
    assert list(tags.idxmax("feature").values) == [token.pos_ for token in tokens]
    assert tags.attrs["lower_cased"] == len(tokens) - 1


def test_a_token_that_spans_two_words_is_completed_at_the_second(table):
    split, whole = (features.node_count(table(a=f"We {word} row home")) for word in ("don 't", "do n't"))
    np.testing.assert_array_equal(split, whole)
