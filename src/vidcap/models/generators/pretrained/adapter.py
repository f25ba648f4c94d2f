"""The LoRA adapter: added to a language model by peft for tuning, and merged into its weights for captioning."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

_SCALE = 2  # LoRA's alpha over its rank
_DOWN, _UP = ".lora_A.weight", ".lora_B.weight"


def attach(decoder: nn.Module, rank: int) -> Any:
    """Adapt every linear layer of the decoder, in place. Returns peft's model around it."""
    import peft

    config = peft.LoraConfig(r=rank, lora_alpha=_SCALE * rank, target_modules="all-linear")
    return peft.get_peft_model(decoder, config)


def weights_of(adapted: Any) -> dict[str, Tensor]:
    """By the names that peft stores them under."""
    import peft

    return dict(peft.get_peft_model_state_dict(adapted, save_embedding_layers=False))


def load(adapted: Any, weights: Mapping[str, Tensor]) -> None:
    """The reverse of `weights_of`."""
    import peft

    peft.set_peft_model_state_dict(adapted, dict(weights))


def merge(decoder: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Give the adapted layers new weights. peft would overwrite the old ones, which the untuned model shares."""
    for name in (name.removesuffix(_DOWN) for name in weights if name.endswith(_DOWN)):
        layer: Any = decoder.get_submodule(name.removeprefix("base_model.model."))
        up, down = (weights[name + suffix].to(layer.weight.device) for suffix in (_UP, _DOWN))
        merged = layer.weight.float().addmm(up, down, alpha=_SCALE)
        layer.weight = nn.Parameter(merged.to(layer.weight.dtype), requires_grad=False)
