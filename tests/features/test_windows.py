from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch
import transformers

from meg_xr import InputError, features
from meg_xr.errors import AnalysisWarning
from meg_xr.features import Window, contextual, contextual_many, forward

BERT = "google-bert/bert-base-uncased"
SMALL = "sentence-transformers/all-MiniLM-L6-v2"
ROBERTA = "FacebookAI/roberta-base"
GPT2 = "distilbert/distilgpt2"


@cache
def plain(model):
    folder = features.fetch_model(model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, add_prefix_space=True)
    return tokenizer, transformers.AutoModel.from_pretrained(folder).eval()


@cache
def alone(model, texts):
    """(layer, word, width) for one window, through transformers' whole model."""
    tokenizer, network = plain(model)
    encoded = tokenizer(list(texts), is_split_into_words=True)
    ids, owners = encoded["input_ids"], encoded.word_ids()
    if model == GPT2:
        ids, owners = [tokenizer.bos_token_id, *ids], [None, *owners]
    with torch.no_grad():
        hidden = torch.cat(network(torch.tensor([ids]), output_hidden_states=True).hidden_states).numpy()
    return np.stack(
        [hidden[:, np.array(owners) == place].mean(axis=1) for place in range(len(texts))], axis=1
    )


def one_by_one(words, model, window):
    vectors = []
    for _, story in words.groupby("story", sort=False):
        texts = tuple(story["text"])
        for place in range(len(texts)):
            if window.direction == "past":
                seen = texts[max(0, place - window.context + 1) : place + 1]
                read = max(0, len(seen) - 1 - window.lag)
            else:
                seen = texts[place : place + window.context]
                read = min(len(seen) - 1, window.lag)
            vectors.append(alone(model, seen)[window.layer, read])
    return np.array(vectors)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("model", "layer"), [(BERT, 7), (ROBERTA, 7), (SMALL, 1), (SMALL, 0), (GPT2, 3)])
def test_batched_vectors_equal_one_by_one(words, model, layer):
    words = words.iloc[2:-3]
    assert_close(contextual(words, model, layer=layer), one_by_one(words, model, Window(layer)))


def test_shared_passes_give_every_context_direction_lag_and_layer(words):
    windows = [
        Window(layer, context, direction, lag)
        for layer in (0, 2, 6)
        for context in (1, 2, 5, 20)
        for direction in ("past", "future")
        for lag in range(min(context, 4))
    ]
    about = {"revision": features.fetch_model(SMALL).name, "precision": "float32", "lower_cased": 0}
    for window, space in contextual_many(words, SMALL, {window: window for window in windows}).items():
        assert_close(space, one_by_one(words, SMALL, window))
        assert space.attrs == {"kind": "contextual", "language_model": SMALL, **window._asdict(), **about}


def test_only_gpt2s_true_last_layer_is_normalised(words):
    for layer, space in contextual(words[-5:], GPT2, layer=[0, 5, 6]).items():
        assert_close(space, one_by_one(words[-5:], GPT2, Window(layer)))


def test_each_distinct_window_passes_once(words, monkeypatch):
    passed, call = [], forward.Reader.__call__
    monkeypatch.setattr(
        forward.Reader, "__call__", lambda self, ids, wanted: passed.extend(ids) or call(self, ids, wanted)
    )
    windows = {(layer, side): Window(layer, 2, side, 1) for layer in (1, 2) for side in ("past", "future")}
    contextual_many(words, SMALL, windows)
    assert len(passed) == len({tuple(ids) for ids in passed}) == 9 + 4 + 4  # pairs in each story, and edges


def test_a_lag_has_seen_the_current_word_so_is_not_a_shift_of_rows(words):
    spaces = contextual_many(words[:13], SMALL, {lag: Window(3, 5, "past", lag) for lag in (0, 1)})
    assert (np.abs(spaces[1].values[1:] - spaces[0].values[:-1]).max(axis=1) > 0.05).all()


def test_later_words_and_other_stories_change_no_past_vector(words):
    changed = words.assign(text=[*words["text"][:6], *["zebra"] * 7, *words["text"][13:]])
    before, after = (contextual(table, SMALL, layer=3).values for table in (words, changed))
    assert_close(after[:6], before[:6])
    assert_close(after[13:], before[13:])
    assert np.abs(after[6] - before[6]).max() > 0.1


def test_interleaved_stories_keep_their_own_context(words):
    mixed = words.sort_values("onset", kind="stable")
    assert_close(contextual(mixed, SMALL, layer=2).sel(word=words.index), contextual(words, SMALL, layer=2))


@pytest.mark.parametrize("model", [SMALL, GPT2])
def test_a_transcript_adds_earlier_punctuation_and_words_but_leaks_none(table, model):
    words = table(a="Well we left early today")
    first, second = (
        contextual(features.align_transcripts(words, text), model, layer=2, context=6).sel(word=words.index)
        for text in ("Well, then we left early today", 'Well, then we left?!" Oh no, early today')
    )
    assert_close(first[:3], second[:3])
    tokenizer, network = plain(model)
    ids = [tokenizer.bos_token_id] * (model == GPT2) + tokenizer("Well, then we left")["input_ids"]
    hidden = network(torch.tensor([ids]), output_hidden_states=True).hidden_states[2][0].detach()
    assert_close(first[2], hidden[-1 if model == GPT2 else -2])


def test_special_tokens_are_text_and_erased_words_are_unknown(table):
    vectors = contextual(table(a=["a", "[SEP]", "\u200b", "b"]), SMALL, layer=2)
    assert_close(vectors, one_by_one(table(a=["a", "[ sep ]", "[UNK]", "b"]), SMALL, Window(2)))


def test_untrained_weights_depend_on_the_seed_alone_even_in_threads(words):
    state = torch.get_rng_state()
    threads = torch.get_num_threads()
    options = [{"untrained": True, "seed": 1}, {}, {"untrained": True, "seed": 1}, {"untrained": True}]
    with ThreadPoolExecutor(4) as pool:
        one, trained, again, other = pool.map(lambda more: contextual(words, SMALL, layer=2, **more), options)
    assert_close(one, again)
    assert_close(trained, one_by_one(words, SMALL, Window(2)))
    assert min(abs(one - other).mean(), abs(one - trained).mean()) > 0.3
    assert one.attrs["kind"] == "untrained"
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("onednn", [False, torch.backends.mkldnn.is_available()])
def test_either_matrix_product_gives_the_same_vectors(words, monkeypatch, onednn):
    monkeypatch.setattr(forward, "_ONEDNN", onednn)
    assert_close(contextual(words, SMALL, layer=3), one_by_one(words, SMALL, Window(3)))


def test_bfloat16_stays_close(words):
    ours = contextual(words[-5:], SMALL, layer=3, precision="bfloat16")
    assert ours.dtype == np.float32
    assert np.corrcoef(ours.values.ravel(), one_by_one(words[-5:], SMALL, Window(3)).ravel())[0, 1] > 0.999


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": 7}, "layer must be a whole number from 0 to 6"),
        ({"layer": -1}, "layer must be"),
        ({"layer": []}, "at least one layer"),
        ({"context": 0}, "context must be"),
        ({"context": 2.5}, "context must be"),
        ({"context": 600}, "from 1 to 510"),
        ({"lag": 5}, "within a context of 5"),
        ({"direction": "left"}, "'past', 'future'"),
        ({"precision": "half"}, "'float32', 'bfloat16'"),
        ({"device": "gpu"}, "'cpu', 'cuda'"),
        ({"device": "cuda:99"}, "GPUs. Use device='cpu'"),
    ],
)
def test_impossible_settings_are_refused(words, options, message):
    with pytest.raises(InputError, match=message):
        contextual(words, SMALL, **{"layer": 2, **options})


def test_a_window_with_too_many_tokens_is_refused_by_name(table):
    with pytest.raises(InputError, match="ending at a/0001 make 602 tokens"):
        contextual(table(a=["x-" * 150] * 2), SMALL, layer=1)


def test_a_causal_model_warns_that_it_cannot_see_the_future():
    with pytest.warns(AnalysisWarning, match="left to right"):
        features.check_windows(GPT2, [Window(2, 5, "future")])
