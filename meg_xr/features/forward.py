"""Hidden states of chosen tokens, computing as little of the network as they need.

This module imports torch, so it is imported where it is used.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch.nn import functional

# Families whose layers are BERT's, module for module.
_BERT_LAYERS = ("bert", "roberta", "xlm-roberta", "camembert")

# On AMD processors torch's default product leaves AVX-512 unused. With AVX2 alone it is the faster one.
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


class Reader:
    """Reads ``layers`` of a network, numbered as transformers numbers ``hidden_states``."""

    def __init__(self, network: Any, layers: Collection[int]) -> None:
        self.network, self.layers, self.top = network, set(layers), max(layers)
        config = network.config
        self.bert = config.model_type in _BERT_LAYERS and not config.is_decoder
        stacks = [
            module
            for module in network.modules()
            if isinstance(module, torch.nn.ModuleList) and len(module) == config.num_hidden_layers
        ]
        if len(stacks) == 1:
            # Other families keep one block more, because some normalise the output of their last.
            del stacks[0][self.top + (not self.bert) :]

    @torch.inference_mode()
    def __call__(self, ids: np.ndarray, wanted: np.ndarray) -> dict[int, np.ndarray]:
        """(wanted, width) per layer. ``ids`` is (sequence, token); ``wanted`` indexes it flattened."""
        tokens, rows = (torch.from_numpy(array).to(self.network.device) for array in (ids, wanted))
        if self.bert:
            states = self._bert_states(tokens, rows)
        else:
            hidden = self.network(input_ids=tokens, output_hidden_states=True).hidden_states
            states = {layer: hidden[layer].flatten(0, 1)[rows] for layer in self.layers}
        return {layer: states[layer].float().cpu().numpy() for layer in self.layers}

    def _bert_states(self, tokens: torch.Tensor, rows: torch.Tensor) -> dict[int, torch.Tensor]:
        hidden = self.network.embeddings(input_ids=tokens).flatten(0, 1)
        states = {}
        for number, block in enumerate(self.network.encoder.layer):
            if number in self.layers:
                states[number] = hidden[rows]
            hidden = _bert_layer(block, hidden, tokens, number == 0, rows if number + 1 == self.top else None)
        states[self.top] = hidden if self.top else hidden[rows]
        return states


def _bert_layer(
    block: Any, hidden: torch.Tensor, tokens: torch.Tensor, first: bool, rows: torch.Tensor | None
) -> torch.Tensor:
    """One layer on (sequence x token, width). Given ``rows``, the others serve only as keys and values."""
    attention = block.attention.self
    projections = (attention.query, attention.key, attention.value)
    if first:
        # Before any attention, a state depends on its token and position alone.
        places = torch.arange(tokens.shape[1], device=tokens.device)
        kinds, kind = torch.unique((tokens * len(places) + places).flatten(), return_inverse=True)
        distinct = hidden.new_empty(len(kinds), hidden.shape[1]).index_copy_(0, kind, hidden)
        projected = [_linear(module, distinct).index_select(0, kind) for module in projections]
    elif rows is not None:
        query = torch.zeros_like(hidden).index_copy_(0, rows, _linear(attention.query, hidden[rows]))
        projected = [query, *(_linear(module, hidden) for module in projections[1:])]
    else:
        projected = [_linear(module, hidden) for module in projections]
    heads = [
        part.view(*tokens.shape, attention.num_attention_heads, -1).transpose(1, 2) for part in projected
    ]
    mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(hidden.shape)
    if rows is not None:
        mixed, hidden = mixed[rows], hidden[rows]
    hidden = _add_and_norm(block.attention.output, mixed, hidden)
    inner = block.intermediate.intermediate_act_fn(_linear(block.intermediate.dense, hidden))
    return _add_and_norm(block.output, inner, hidden)


def _add_and_norm(output: Any, values: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
    return output.LayerNorm(_linear(output.dense, values).add_(residual))


def _linear(module: Any, values: torch.Tensor) -> torch.Tensor:
    if _ONEDNN and values.is_cpu and values.dtype == torch.float32:
        return functional.linear(values.to_mkldnn(), module.weight, module.bias).to_dense()
    return functional.linear(values, module.weight, module.bias)
