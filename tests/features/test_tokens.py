"""Tiny random models, with each family's kind of tokenizer, against transformers on the running text."""

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from meg_xr import InputError, features

TEXT = "we couldn't row past seven low bridges today"
SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
LLAMA = SIZES | {"intermediate_size": 8, "initializer_range": 0.5}


def byte_pairs(style="bytes", template=None, **special):
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    if style == "bytes":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        marks = [normalizers.Prepend("▁")] * (style == "prefixed") + [normalizers.Replace(" ", "▁")]
        backend.normalizer = normalizers.Sequence(marks)
        backend.pre_tokenizer = pre_tokenizers.Split("▁", "merged_with_next")
    reserved = list(dict.fromkeys(["<unk>", "<s>", *special.values()]))
    backend.train_from_iterator([TEXT, *TEXT.split()], trainers.BpeTrainer(special_tokens=reserved))
    if template:
        backend.post_processor = processors.TemplateProcessing(template, special_tokens=[("<s>", 1)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>", **special)


def saved(folder, tokenizer, family="llama", **sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer), **(sizes or LLAMA))
    network = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return network


def bits(network, ids):
    ids = torch.tensor(ids)
    return -network(ids[None]).logits[0, :-1].softmax(-1).gather(1, ids[1:, None]).log2().numpy().ravel()


@pytest.mark.parametrize("style", ["bytes", "marked", "prefixed"])
def test_a_lone_word_has_its_tokens_from_running_text(tmp_path, table, style):
    tokenizer = byte_pairs(style, bos_token="<s>")
    embeddings = saved(tmp_path, tokenizer).get_input_embeddings().weight.numpy()
    ends = [len(tokenizer(" ".join(TEXT.split()[: n + 1]))["input_ids"]) for n in range(8)]
    expected = [part.mean(0) for part in np.split(embeddings[tokenizer(TEXT)["input_ids"]], ends)[1:-1]]
    ours = features.contextual(table(a=TEXT), tmp_path, layer=0, context=1)
    np.testing.assert_allclose(ours[1:], expected, atol=1e-6)


def test_words_share_a_token_that_spans_them(tmp_path, table):
    tokenizer = byte_pairs(bos_token="<s>")
    network, words = saved(tmp_path, tokenizer), table(a="we could n't")
    assert tokenizer.tokenize("we couldn't") == ["we", "Ġcouldn", "'t"]
    ids = tokenizer("<s>we couldn't")["input_ids"]
    we, couldn, t = bits(network, ids)
    expected = [we, couldn * 6 / 7, couldn / 7 + t]
    np.testing.assert_allclose(features.surprisal(words, tmp_path)[:, 0], expected, atol=1e-4)
    vector = features.contextual(words, tmp_path, layer=0)[2]
    np.testing.assert_allclose(vector, network.get_input_embeddings().weight[ids[2:]].mean(0), atol=1e-6)


@pytest.mark.parametrize(
    ("special", "start"),
    [
        ({"bos_token": "<s>", "eos_token": "<|endoftext|>"}, "<s>"),
        ({"bos_token": "<|im_start|>", "pad_token": "<|endoftext|>"}, "<|endoftext|>"),
        ({"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}, "<|endoftext|>"),
        ({"eos_token": "<s>", "template": "$A <s>"}, "<s>"),
    ],
)
def test_a_text_starts_as_documents_do_in_training(tmp_path, table, special, start):
    tokenizer = byte_pairs(**special)
    expected = bits(saved(tmp_path, tokenizer), tokenizer(start + "we row past")["input_ids"])[:3]
    np.testing.assert_allclose(
        features.surprisal(table(a="we row past"), tmp_path)[:, 0], expected, atol=1e-4
    )


def test_without_a_start_token_the_first_word_takes_the_mean(tmp_path, table):
    tokenizer = byte_pairs(eos_token="<end_of_turn>")
    rest = bits(saved(tmp_path, tokenizer), tokenizer("we row past")["input_ids"])
    ours = features.surprisal(table(a="we row past"), tmp_path)
    np.testing.assert_allclose(ours[:, 0], [rest.mean(), *rest], atol=1e-4)
    with pytest.raises(InputError, match="no start token"):
        features.surprisal(table(a="we"), tmp_path)


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("gpt_neo", SIZES | {"num_layers": 3, "attention_types": [[["local"], 3]]}),
        ("xglm", SIZES | {"ffn_dim": 8}),
        ("mpt", SIZES),
        ("xlnet", {"d_model": 16, "n_layer": 3, "n_head": 2, "d_inner": 8}),
        ("opt", SIZES | {"ffn_dim": 8, "word_embed_proj_dim": 4}),
    ],
)
def test_families_that_name_or_shape_their_layers_otherwise(tmp_path, table, family, sizes):
    tokenizer = byte_pairs(template="$A <s>" if family == "xlnet" else "<s> $A", bos_token="<s>")
    network = saved(tmp_path, tokenizer, family, **sizes)
    ids = tokenizer(" row past", return_tensors="pt")["input_ids"]
    hidden = network(ids, output_hidden_states=True).hidden_states
    for layer in (1, 3):
        ours = features.contextual(table(a="row past"), tmp_path, layer=layer)
        np.testing.assert_allclose(ours[1], hidden[layer][0, 1 if family == "xlnet" else 2], atol=1e-5)


def test_an_encoder_with_a_next_token_head_gives_no_surprisal(tmp_path, table):
    saved(tmp_path, byte_pairs(bos_token="<s>"), "roberta")
    with pytest.raises(InputError, match="needs a causal model"):
        features.surprisal(table(a=TEXT), tmp_path)


def test_a_model_that_knows_none_of_the_script_is_refused(tmp_path, table):
    saved(tmp_path, byte_pairs("marked", bos_token="<s>"))
    with pytest.raises(InputError, match="as its unknown token"):
        features.contextual(table(a="мост над рекой"), tmp_path, layer=1)
