"""Find, fetch and name a language model's files, without importing torch or transformers."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from meg_xr.errors import InputError
from meg_xr.features.kinds import NameOrPath

Model = NameOrPath

# Neither pickled weights nor code.
_FILES = ("*.json", "*.txt", "*.model", "*.codes", "model*.safetensors")
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")

# The keys that transformers' configurations use. Its AutoConfig would import torch, and double `check`'s time.
_LAYERS = "num_hidden_layers n_layer n_layers num_layers decoder_layers num_transformer_layers num_blocks"
_WIDTH = "hidden_size n_embd d_model dim emb_dim model_dim"
_POSITIONS = "max_position_embeddings n_positions max_seq_len context_length"
_UNBOUNDED = 1_000_000  # for models with relative positions, or none
_COUNTS_FROM_PADDING = re.compile("roberta|camembert|mpnet|longformer|data2vec-text|xmod|ibert|luke|esm")
_GENERATES = re.compile(
    r"CausalLM$|LMHeadModel$|ConditionalGeneration$|^(GPT|OPT|Bloom|Llama|Mistral)\w*Model$"
)
_ENCODER = re.compile("bert(?!-decoder)|electra|ernie$|roformer|big_bird|data2vec-text|xmod|xlnet|^xlm$")


class Shape(NamedTuple):
    layers: int
    width: int
    positions: int  # the most tokens in one pass
    causal: bool


def fetch_model(model: Model, *, revision: str | None = None) -> Path:
    """The folder that holds this model, downloaded first unless it is local or already cached.

    Call it where there is a network, and compute nodes that share the Hugging Face cache need none.

    Parameters
    ----------
    model
        A Hugging Face name, or a folder.
    revision
        A hub's commit, branch or tag, or the digest that a folder must have.
    """
    folder = Path(model).expanduser()
    if not folder.is_dir():
        folder = _from_hub(str(model), revision)
    elif revision is not None and revision != model_revision(folder):
        raise InputError(
            f"The model in {folder} is no longer revision {revision}. Run again to use its files."
        )
    if lack := _lack(folder):
        raise InputError(f"The model '{model}' has no {lack}.")
    return folder


def model_revision(model: Model) -> str:
    """The hub commit of the cached copy that will be loaded, or a digest of a local folder's content.

    Parameters
    ----------
    model
        A Hugging Face name, or a folder.
    """
    folder = fetch_model(model)
    if not Path(model).expanduser().is_dir():
        return folder.name
    total = xxhash.xxh3_128()
    for path in sorted({*(path for pattern in _FILES for path in folder.glob(pattern)), *_weights(folder)}):
        with path.open("rb") as file:
            total.update(path.name.encode() + hashlib.file_digest(file, xxhash.xxh3_128).digest())  # type: ignore[arg-type]
    return total.hexdigest()


def describe_model(model: Model, revision: str | None, precision: str) -> dict[str, Any]:
    """The attributes that name a model in its features. A hub's branch or tag is given as its commit."""
    is_local = Path(model).expanduser().is_dir()
    exact = (revision or model_revision(model)) if is_local else fetch_model(model, revision=revision).name
    return {"language_model": str(model), "revision": exact, "precision": precision}


def model_bytes(folder: Path) -> float:
    """The memory that the model takes, with torch."""
    return 6e8 + sum(file.stat().st_size for file in folder.glob("*.safetensors"))


def read_shape(folder: Path) -> Shape:
    """What the model's configuration says about its size."""
    config = _read_json(folder / "config.json")
    family, heads = config.get("model_type", ""), config.get("architectures") or []
    generates = any(_GENERATES.search(head) for head in heads)
    # A model that also takes images keeps its language model's settings apart.
    sizes = config.get("text_config", config) if generates else config

    def first(names: str) -> int:
        return next(
            (sizes[name] for name in names.split() if isinstance(sizes.get(name), int) and sizes[name] > 0), 0
        )

    layers, width = first(_LAYERS), first(_WIDTH)
    if not layers or not width or config.get("is_encoder_decoder"):
        raise InputError(
            f"{folder / 'config.json'} describes a {family!r} model, which is not a text "
            "encoder or a causal language model. Choose one like BERT, RoBERTa or GPT-2."
        )
    positions = first(_POSITIONS) or _UNBOUNDED
    if _COUNTS_FROM_PADDING.search(family):
        positions -= 2
    # An encoder still reads both ways when it is saved with a next-token head.
    causal = config.get("is_decoder") or config.get("causal") or (generates and not _ENCODER.search(family))
    return Shape(layers, width, positions, bool(causal))


def _from_hub(name: str, revision: str | None) -> Path:
    import huggingface_hub as hub

    try:
        config = hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(config, str) and not _lack(Path(config).parent):
            return Path(config).parent
        return Path(
            hub.snapshot_download(name, revision=revision, allow_patterns=list(_FILES), ignore_patterns="*/*")
        )
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        raise InputError(
            f"The model '{name}' is not a folder, is not cached and could not be fetched "
            f"({type(error).__name__}). Check its name; on an offline machine, call "
            "meg_xr.features.fetch_model where there is a network and share HF_HOME."
        ) from error


def _lack(folder: Path) -> str:
    """What a usable model has and this folder does not."""
    if not (folder / "config.json").is_file():
        return "config.json. Give the folder that save_pretrained wrote"
    if not all(path.is_file() for path in _weights(folder)):
        return (
            "complete safetensors weights, and pickled weights can run code. If you trust the model, "
            "load it with transformers and write it to a folder with save_pretrained"
        )
    if not any(any(folder.glob(pattern)) for pattern in _VOCABULARIES):
        return "tokenizer. Write it to the same folder with the tokenizer's save_pretrained"
    return ""


def _weights(folder: Path) -> set[Path]:
    index = folder / "model.safetensors.index.json"
    names = _read_json(index).get("weight_map", {}).values() if index.is_file() else ["model.safetensors"]
    return {folder / name for name in names}


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object ({error}). Fetch or save the model again.") from error
