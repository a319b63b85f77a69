"""Hidden states of chosen tokens, computing as little of the network as they need.

This module imports torch, so it is imported where it is used.
"""

import threading
from collections.abc import Callable, Collection
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from meg_xr.errors import InputError

# Families whose layers are BERT's, module for module.
_BERT_LAYERS = ("bert", "roberta", "xlm-roberta", "camembert")

# On AMD processors torch's default product leaves AVX-512 unused. With AVX2 alone it is the faster one.
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"

# With up to this many tokens read per sequence, the last layer is cheaper without keys and values.
_FEW = 3


class Reader:
    """Reads ``layers`` of a network, numbered as transformers numbers ``hidden_states``."""

    def __init__(self, network: Any, layers: Collection[int]) -> None:
        self.network, self.layers, self.top = network, set(layers), max(layers)
        self.lock = threading.Lock()
        config = network.config.get_text_config()
        self.bert = config.model_type in _BERT_LAYERS and not config.is_decoder
        stacks = [
            module
            for module in network.modules()
            if isinstance(module, torch.nn.ModuleList) and len(module) == config.num_hidden_layers
        ]
        if len(stacks) == 1:
            # Other families keep one block more, because some normalise the output of their last.
            del stacks[0][self.top + (not self.bert) :]
            del (vars(config).get("layer_types") or [])[len(stacks[0]) :]

    @torch.inference_mode()
    def __call__(self, ids: np.ndarray, wanted: np.ndarray) -> dict[int, np.ndarray]:
        """(wanted, width) per layer. ``ids`` is (sequence, token); ``wanted`` indexes it flattened."""
        tokens, rows = (torch.from_numpy(array).to(self.network.device) for array in (ids, wanted))
        # Threads take turns where torch spreads a batch over the cores, or transformers may alter the network.
        with nullcontext() if self.bert and torch.get_num_threads() == 1 else self.lock:
            states = self._bert_states(tokens, rows) if self.bert else self._states(tokens, rows)
        return {layer: states[layer].float().cpu().numpy() for layer in self.layers}

    def _states(self, tokens: torch.Tensor, rows: torch.Tensor) -> dict[int, torch.Tensor]:
        hidden = self.network(input_ids=tokens, output_hidden_states=True).hidden_states
        if any(hidden[layer].ndim != 3 for layer in self.layers):
            raise InputError(
                f"The model in {self.network.name_or_path} keeps several states per token. Choose another."
            )
        # Some models pad the sequence themselves.
        return {n: hidden[n][rows // tokens.shape[1], rows % tokens.shape[1]] for n in self.layers}

    def _bert_states(self, tokens: torch.Tensor, rows: torch.Tensor) -> dict[int, torch.Tensor]:
        hidden = self.network.embeddings(input_ids=tokens).flatten(0, 1)
        states, scratch = {}, hidden.new_empty(0)
        for number, block in enumerate(self.network.encoder.layer):
            if number in self.layers:
                states[number] = hidden[rows]
            attention, last = block.attention.self, number + 1 == self.top
            if last and len(rows) <= _FEW * len(tokens):
                mixed = _attend_from(attention, hidden.view(*tokens.shape, -1), rows)
            else:
                project = (
                    partial(_linear, values=hidden) if number else _embedded(self.network.embeddings, tokens)
                )
                mixed = _attend(attention, project, tokens.shape)[rows if last else ...]
            hidden = _add_and_norm(block.attention.output, mixed, hidden[rows if last else ...])
            hidden = _add_and_norm(block.output, self._expand(block.intermediate, hidden, scratch), hidden)
        states[self.top] = hidden if self.top else hidden[rows]
        return states

    def _expand(self, intermediate: Any, hidden: torch.Tensor, scratch: torch.Tensor) -> torch.Tensor:
        """The feed-forward layer's wide step, in place: fresh memory of that size costs page faults."""
        dense = intermediate.dense
        if _ONEDNN or self.network.config.hidden_act != "gelu":
            return intermediate.intermediate_act_fn(_linear(dense, hidden))
        scratch.resize_(len(hidden), dense.out_features)
        return torch.ops.aten.gelu_(torch.addmm(dense.bias, hidden, dense.weight.T, out=scratch))


def _attend(attention: Any, project: Callable[[Any], torch.Tensor], shape: torch.Size) -> torch.Tensor:
    """Self-attention for every token, as (sequence x token, width)."""
    heads = [
        project(module).view(*shape, attention.num_attention_heads, -1).transpose(1, 2)
        for module in (attention.query, attention.key, attention.value)
    ]
    return functional.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(shape.numel(), -1)


def _attend_from(attention: Any, hidden: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """Self-attention for a few rows of (sequence, token, width), without forming keys or values.

    Per head, q . (K x) = (K'q) . x and sum(a V x) = V sum(a x). The key's bias cancels in the softmax.
    """
    n_heads, width = attention.num_attention_heads, hidden.shape[-1]
    key, value = (module.weight.view(n_heads, -1, width) for module in (attention.key, attention.value))
    query = _linear(attention.query, hidden.flatten(0, 1)[rows]) * key.shape[1] ** -0.5
    probes = query.view(len(rows), n_heads, -1).transpose(0, 1) @ key  # (head, row, width)
    seen = hidden.index_select(0, rows // hidden.shape[1])  # (row, token, width)
    pooled = (probes.transpose(0, 1) @ seen.mT).softmax(-1) @ seen
    return (pooled.transpose(0, 1) @ value.mT).transpose(0, 1).flatten(1) + attention.value.bias


def _embedded(embeddings: Any, tokens: torch.Tensor) -> Callable[[Any], torch.Tensor]:
    """Apply a linear module to the embeddings, at the cost of the distinct tokens and positions.

    An embedding is (word + position, centred) / spread * gain + shift, which is linear but for the spread.
    """
    norm = embeddings.LayerNorm
    first = getattr(embeddings, "padding_idx", -1) + 1  # RoBERTa's positions start after the padding token's
    kinds, kind = torch.unique(tokens, return_inverse=True)
    places = embeddings.position_embeddings.weight[first : first + tokens.shape[1]]
    parts = torch.cat(
        [embeddings.word_embeddings(kinds), places + embeddings.token_type_embeddings.weight[0]]
    )
    parts -= parts.mean(-1, keepdim=True)
    words, places = parts[: len(kinds)], parts[len(kinds) :]
    squares = words.square().sum(-1, keepdim=True) + 2 * words @ places.T + places.square().sum(-1)
    scale = (squares.gather(0, kind) / parts.shape[1] + norm.eps).rsqrt()[..., None]

    def project(module: Any) -> torch.Tensor:
        table = functional.linear(parts * norm.weight, module.weight)
        summed = functional.embedding(kind, table).add_(table[len(kinds) :])
        return torch.addcmul(module(norm.bias), summed, scale, out=summed)

    return project


def _add_and_norm(output: Any, values: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
    return output.LayerNorm(_linear(output.dense, values).add_(residual))


def _linear(module: Any, values: torch.Tensor) -> torch.Tensor:
    if _ONEDNN and values.is_cpu and values.dtype == torch.float32:
        return functional.linear(values.to_mkldnn(), module.weight, module.bias).to_dense()
    return functional.linear(values, module.weight, module.bias)
