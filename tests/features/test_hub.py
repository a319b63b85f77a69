import json
import os
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

from meg_xr import InputError, features

SMALL = "sentence-transformers/all-MiniLM-L6-v2"


def save(folder, config):
    torch.manual_seed(0)
    network = transformers.AutoModel.from_config(config).eval()
    network.save_pretrained(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(features.fetch_model(SMALL) / name, folder)
    return network


@pytest.fixture
def local(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    save(tmp_path, transformers.BertConfig(**sizes))
    return tmp_path


def test_a_cached_model_is_named_and_checked_offline_without_heavy_imports():
    code = f"""
import sys
from meg_xr import features
features.check_windows({SMALL!r}, [features.Window(3)])
print(features.model_revision({SMALL!r}), *{{"torch", "transformers", "spacy", "gensim"}} & set(sys.modules))
"""
    folder = features.fetch_model(SMALL)
    environment = {**os.environ, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == [(folder.parents[1] / "refs" / "main").read_text()], done.stderr
    assert features.fetch_model(SMALL, revision=folder.name) == folder


def test_a_model_that_cannot_be_fetched_says_what_to_do(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for name in ("nobody/no-such-model", "/no/such/folder"):
        with pytest.raises(InputError, match="not a folder, is not cached.*fetch_model"):
            features.model_revision(name)


def test_a_folders_revision_follows_its_content(local, words):
    revision = features.model_revision(local)
    (local / "model.safetensors").touch()
    assert features.contextual(words, local, layer=1, revision=revision).shape == (len(words), 8)
    with (local / "model.safetensors").open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"\1\1\1\1")
    with pytest.raises(InputError, match="no longer revision"):
        features.contextual(words, local, layer=1, revision=revision)


def test_pickled_weights_are_refused(local, words):
    (local / "model.safetensors").rename(local / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickled weights can run code"):
        features.contextual(words, local, layer=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 3}, "lack encoder.layer.2"),
        ({"is_encoder_decoder": True}, "not a text encoder"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "cannot be loaded"),
    ],
)
def test_a_configuration_that_the_files_do_not_support_is_refused(local, words, change, message):
    (local / "own.py").write_text("raise SystemExit('the model ran its own code')")
    config = json.loads((local / "config.json").read_text())
    (local / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(InputError, match=message):
        features.contextual(words, local, layer=1)


def test_truncated_weights_are_refused(local, words):
    os.truncate(local / "model.safetensors", 5000)
    with pytest.raises(InputError, match="cannot be loaded"):
        features.contextual(words, local, layer=1)


@pytest.mark.parametrize("family", ["distilbert", "llama", "albert", "mpnet"])
def test_other_families_give_their_own_hidden_states(tmp_path, table, family):
    sizes = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 8}
    network = save(tmp_path, transformers.AutoConfig.for_model(family, vocab_size=30527, **sizes))
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path)("the cat", return_tensors="pt")["input_ids"]
    expected = network(ids, output_hidden_states=True).hidden_states[1][0, 2].detach()
    np.testing.assert_allclose(
        features.contextual(table(a="the cat"), tmp_path, layer=1)[1], expected, atol=1e-5
    )
