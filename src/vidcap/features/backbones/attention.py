"""A vision tower's attention as two matrix products, for processors on which torch's fused kernel is slow.

That kernel uses bfloat16 instructions only with AMX. With AVX-512's alone, it takes 2.5 times as long as the products.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from vidcap import hardware

_NAME = "vidcap_products"
_MOST_PATCHES = 2048  # the scores take the square of this in memory
_HEADS_AT_ONCE = 2  # so that the scores stay in the cache


def speed_up(model: Any) -> None:
    on_cpu, flags = model.device.type == "cpu", hardware.processor_flags()
    if on_cpu and model.dtype == torch.bfloat16 and "amx_bf16" not in flags and "vision_config" in model.config:
        AttentionInterface.register(_NAME, attend)
        AttentionMaskInterface.register(_NAME, AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation({"vision_config": _NAME})


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> Any:
    """(pictures, heads, patches, size) each. All but plain attention between a picture's patches is passed on."""
    causal = options.get("is_causal", getattr(module, "is_causal", True))
    unusual = causal or attention_mask is not None or options.get("position_bias") is not None
    if unusual or query.shape != key.shape or query.shape[2] > _MOST_PATCHES:
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)
    scaled = query * (options.get("scaling") or query.shape[3] ** -0.5)
    parts = zip(*(each.split(_HEADS_AT_ONCE, dim=1) for each in (scaled, key, value)), strict=True)
    return torch.cat([((q @ k.mT).softmax(dim=3) @ v).transpose(1, 2) for q, k, v in parts], dim=2), None
