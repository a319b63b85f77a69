"""Load a transformer and its tokenizer. Each call owns what it loads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, get_args

from meg_xr.errors import InputError
from meg_xr.features.arrays import check_choice

Precision = Literal["float32", "bfloat16"]
LIBRARIES = ("torch", "transformers", "tokenizers", "wordfreq")

# transformers imports lazily, and changes torch's global state while it builds a model.
_LOADING = threading.Lock()
_SAFE = {"local_files_only": True, "trust_remote_code": False}


def load_tokenizer(folder: Path) -> Any:
    """A tokenizer that reports offsets, and reads a literal "[SEP]" as text."""
    with _loading(folder) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, split_special_tokens=True, **_SAFE)
    if not tokenizer.is_fast:
        raise InputError(
            f"The tokenizer in {folder} cannot report offsets. Choose a model with a tokenizer.json."
        )
    return tokenizer


def load_network(
    folder: Path, device: str, precision: str, *, head: bool = False, untrained_seed: int | None = None
) -> Any:
    """The network, with its next-token ``head`` if asked, and with random weights if given a seed."""
    check_choice("precision", precision, get_args(Precision))
    with _loading(folder) as transformers:
        import torch

        _check_device(device)
        auto = transformers.AutoModelForCausalLM if head else transformers.AutoModel
        if untrained_seed is None:
            network, report = auto.from_pretrained(
                folder,
                dtype=getattr(torch, precision),
                use_safetensors=True,
                output_loading_info=True,
                **_SAFE,
            )
            # transformers would leave these random. The pooler is never used here.
            for key in sorted(key for key in report["missing_keys"] if "pooler" not in key)[:1]:
                raise InputError(f"The weights in {folder} lack {key}, which its config.json calls for.")
        else:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(untrained_seed)
                config = transformers.AutoConfig.from_pretrained(folder, **_SAFE)
                network = auto.from_config(config, dtype=torch.float32).to(getattr(torch, precision))
    network.config.get_text_config().use_cache = False
    return network.requires_grad_(False).eval().to(device)


def _check_device(device: str) -> None:
    import torch

    kind, _, number = str(device).partition(":")
    check_choice("device", kind, ("cpu", "cuda"))
    if kind == "cuda" and (number or "0") not in map(str, range(torch.cuda.device_count())):
        raise InputError(
            f"device='{device}' was asked for, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} GPUs. Use device='cpu', or a CUDA build of torch on a GPU machine."
        )


@contextmanager
def _loading(folder: Path) -> Iterator[Any]:
    """Hold the lock, and silence the progress bar and the report of unused heads."""
    with _LOADING:
        import transformers
        from safetensors import SafetensorError

        logs = transformers.logging
        level, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
        logs.set_verbosity_error()
        logs.disable_progress_bar()
        try:
            yield transformers
        except InputError:
            raise
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(
                f"The model in {folder} cannot be loaded: {str(error).splitlines()[0]}"
            ) from error
        finally:
            logs.set_verbosity(level)
            if bars:
                logs.enable_progress_bar()
