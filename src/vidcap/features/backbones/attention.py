"""Faster attention for a vision tower on a CPU: in 8 bits, or in bfloat16 as two matrix products.

torch's fused kernel uses bfloat16 instructions only with AMX. With AVX-512's alone, it takes 2.5 times as long.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from vidcap import hardware
from vidcap.features import quantised

_MOST_PATCHES = 2048  # the scores take the square of this in memory
_HEADS_AT_ONCE = 2  # so that the scores stay in the cache

# Queries that are scaled already, keys and values, each (pictures, heads, patches, size). None if they do not suit it.
Attend = Callable[[Tensor, Tensor, Tensor], Tensor | None]


def speed_up(model: Any, precision: str) -> None:
    if model.device.type != "cpu" or "vision_config" not in model.config:
        return
    if quantised.is_used(precision):
        from vidcap.features.quantised.attention import attend

        _use(model, "vidcap_int8", attend)
    elif model.dtype == torch.bfloat16 and "amx_bf16" not in hardware.processor_flags():
        _use(model, "vidcap_products", as_products)


def _use(model: Any, name: str, attend: Attend) -> None:
    AttentionInterface.register(name, partial(_if_plain, attend))
    AttentionMaskInterface.register(name, AttentionMaskInterface()["sdpa"])
    model.set_attn_implementation({"vision_config": name})


def _if_plain(
    attend: Attend,
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> Any:
    """All but plain attention between a picture's patches is passed on to torch."""
    causal = options.get("is_causal", getattr(module, "is_causal", True))
    unusual = causal or attention_mask is not None or options.get("position_bias") is not None
    if not unusual and query.shape == key.shape == value.shape:
        result = attend(query * (options.get("scaling") or query.shape[3] ** -0.5), key, value)
        if result is not None:
            return result.transpose(1, 2).contiguous(), None
    return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)


def as_products(query: Tensor, key: Tensor, value: Tensor) -> Tensor | None:
    if query.shape[2] > _MOST_PATCHES:
        return None
    parts = zip(*(each.split(_HEADS_AT_ONCE, dim=1) for each in (query, key, value)), strict=True)
    return torch.cat([(q @ k.mT).softmax(dim=3) @ v for q, k, v in parts], dim=1)
