"""Find, fetch and name a language model's files, without importing torch or transformers."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from meg_xr.errors import InputError

Model = str | os.PathLike[str]

# Neither pickled weights nor code.
_FILES = ("*.json", "*.txt", "*.model", "*.codes", "model*.safetensors")
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")


class Shape(NamedTuple):
    layers: int
    width: int
    positions: int  # the most tokens in one pass
    causal: bool


def fetch_model(model: Model, *, revision: str | None = None) -> Path:
    """The folder that holds this model, downloaded first unless it is local or already cached.

    Call it where there is a network, and compute nodes that share the Hugging Face cache need none.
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
    """The hub commit of the cached copy that will be loaded, or a digest of a local folder's content."""
    folder = fetch_model(model)
    if not Path(model).expanduser().is_dir():
        return folder.name
    total = xxhash.xxh3_128()
    for path in sorted(path for pattern in _FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            total.update(path.name.encode() + hashlib.file_digest(file, xxhash.xxh3_128).digest())  # type: ignore[arg-type]
    return total.hexdigest()


def read_shape(folder: Path) -> Shape:
    """What the model's configuration says about its size."""
    config = _read_json(folder / "config.json")

    def first(*names: str) -> Any:
        return next((config[name] for name in names if config.get(name, None)), None)

    layers, width = (
        first("num_hidden_layers", "n_layer", "n_layers"),
        first("hidden_size", "n_embd", "dim", "emb_dim"),
    )
    if not layers or not width or config.get("is_encoder_decoder"):
        raise InputError(
            f"{folder / 'config.json'} describes a {config.get('model_type')!r} model, which is not a text "
            "encoder or a causal language model. Choose one like BERT, RoBERTa or GPT-2."
        )
    positions = first("max_position_embeddings", "n_positions") or 2048
    if "roberta" in config.get("model_type", "") or config.get("model_type") in ("camembert", "mpnet"):
        positions -= 2  # their numbering starts after the padding token's
    heads = config.get("architectures") or []
    causal = any(
        head.endswith(("CausalLM", "GPT2LMHeadModel", "GPT2Model", "GPTLMHeadModel")) for head in heads
    )
    return Shape(layers, width, positions, causal or bool(config.get("is_decoder")))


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
    index = folder / "model.safetensors.index.json"
    weights = (
        set(_read_json(index).get("weight_map", {}).values()) if index.is_file() else {"model.safetensors"}
    )
    if not all((folder / name).is_file() for name in weights):
        return (
            "complete safetensors weights, and pickled weights can run code. If you trust the model, "
            "load it with transformers and write it to a folder with save_pretrained"
        )
    if not any(any(folder.glob(pattern)) for pattern in _VOCABULARIES):
        return "tokenizer. Write it to the same folder with the tokenizer's save_pretrained"
    return ""


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object ({error}). Fetch or save the model again.") from error
