from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from scipy import stats

from meg_xr import InputError, features
from meg_xr.features import causal

GPT2 = "distilbert/distilgpt2"


@cache
def plain():
    folder = features.fetch_model(GPT2)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder).eval()
    return transformers.AutoTokenizer.from_pretrained(folder), network


def bits(before, word):
    """One token at a time."""
    tokenizer, network = plain()
    ids, total = tokenizer("<|endoftext|>" + before)["input_ids"], 0
    for token in tokenizer(word)["input_ids"]:
        with torch.no_grad():
            total -= network(torch.tensor([ids])).logits[0, -1].softmax(0)[token].log2().item()
        ids = [*ids, token]
    return total


def test_surprisal_sums_a_words_tokens_given_the_story_or_sentence(table):
    words = table(a="Owls hoot We slept", b="We").assign(sentence=[0, 0, 1, 1, 1])
    opening = [bits("", "Owls"), bits("Owls", " hoot")]
    story = [*opening, bits("Owls hoot", " We"), bits("Owls hoot We", " slept"), bits("", "We")]
    sentence = [*opening, bits("", "We"), bits("We", " slept"), bits("", "We")]
    np.testing.assert_allclose(features.surprisal(words, GPT2)[:, 0], story, atol=1e-3)
    np.testing.assert_allclose(features.surprisal(words, GPT2, context="sentence")[:, 0], sentence, atol=1e-3)


def test_punctuation_is_context_but_adds_no_surprisal(table):
    words = features.align_transcripts(table(a="Well no"), "Well , no !")
    expected = [bits("", "Well"), bits("Well,", " no")]
    np.testing.assert_allclose(features.surprisal(words, GPT2)[:, 0], expected, atol=1e-3)


def test_a_long_story_is_read_in_overlapping_windows_that_each_have_the_start_token(table, monkeypatch):
    monkeypatch.setattr(causal, "_PASS_TOKENS", 5)
    ours = features.surprisal(table(a="We went to the old red house"), GPT2)[3:, 0]
    pairs = [("We went to", " the"), (" to the", " old"), (" to the old", " red"), (" old red", " house")]
    np.testing.assert_allclose(ours, [bits(*pair) for pair in pairs], atol=1e-3)


def test_the_model_reads_print_and_the_attributes_say_so(table):
    ours = features.surprisal(table(a="THEN I 'LL GO", b="雨 です"), GPT2)
    pairs = [
        ("", "then"),
        ("then", " I"),
        ("then I", "'ll"),
        ("then I'll", " go"),
        ("", "雨"),
        ("雨", "です"),
    ]
    np.testing.assert_allclose(ours[:, 0], [bits(*pair) for pair in pairs], atol=1e-3)
    about = [ours.attrs[name] for name in ("language_model", "revision", "context", "lower_cased")]
    assert about == [GPT2, features.fetch_model(GPT2).name, "story", 3]


def test_surprisal_needs_a_causal_model_and_known_sentences(words):
    with pytest.raises(InputError, match="needs a causal model"):
        features.surprisal(words, "sentence-transformers/all-MiniLM-L6-v2")
    with pytest.raises(InputError, match="needs sentences"):
        features.surprisal(words, GPT2, context="sentence")


def test_gpt2_surprisal_predicts_the_real_n400(real_data):
    trials = pd.read_csv(
        real_data / "frank2015/data_EEG.csv", sep="\t", keep_default_na=False, na_values=[""]
    )
    words = trials.groupby("item").first().rename(columns={"word": "text"}).assign(story="all")
    values = features.surprisal(words, "openai-community/gpt2", context="sentence").to_pandas()
    kept = trials[~trials["reject_data"] & ~trials["reject_word"]].join(values, on="item")
    slopes = []
    for _, reader in kept.groupby("subj_nr"):
        design = stats.zscore(reader[["surprisal", "baseline", "log_freq", "nr_char", "word_pos"]])
        slopes.append(np.linalg.lstsq(np.c_[design, np.ones(len(reader))], reader["N400"])[0][0])
    assert len(kept) == 32_033
    assert np.mean(slopes) == pytest.approx(-0.176, abs=0.001)
    assert stats.ttest_1samp(slopes, 0).statistic == pytest.approx(-4.64, abs=0.01)
