"""Image and video models of the transformers library, such as SigLIP, DINOv2 and X-CLIP."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from vidcap.data.video import Fit
from vidcap.errors import VidcapError, some
from vidcap.features.backbones.base import IMAGENET_MEAN, IMAGENET_STD, Backbone, TextEncoder
from vidcap.storage import read_json


def load(name: str, folder: Path, device: torch.device, dtype: torch.dtype) -> Backbone:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        processor = read_json(min(folder.glob("*preprocessor_config.json")))
        model, loaded = transformers.AutoModel.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise VidcapError(f"{name} is not an image or video model that transformers can load: {error}") from error
    # A classifier's checkpoint may have no pooler; its random stand-in is then never read.
    if missing := sorted(key for key in loaded["missing_keys"] if not key.startswith("pooler.")):
        raise VidcapError(f"These weights are not those of {name}: they lack {some(missing)}.")
    model.to(device).eval()
    encode = getattr(model, "get_video_features", None) or getattr(model, "get_image_features", None) or model

    def forward(pixels: Tensor) -> Tensor:
        output = encode(pixel_values=pixels)
        pooled = None if loaded["missing_keys"] else output.get("pooler_output")
        return output.last_hidden_state.mean(1) if pooled is None else pooled.flatten(1)

    return Backbone(
        forward,
        _fit(processor),
        processor.get("image_mean", IMAGENET_MEAN),
        processor.get("image_std", IMAGENET_STD),
        frames=getattr(getattr(model.config, "vision_config", model.config), "num_frames", 0),
        text=(lambda: _text(model, folder)) if hasattr(model, "get_text_features") else None,
    )


def _fit(processor: dict[str, Any]) -> Fit:
    size, crop = (
        value.get("shortest_edge") or value["height"] if isinstance(value, dict) else value
        for value in (processor["size"], processor.get("crop_size") or processor["size"])
    )
    if processor.get("do_center_crop") or "shortest_edge" in str(processor["size"]):
        return Fit(scale=max(size, crop), crop=crop)
    return Fit(stretch=(size, size))


def _text(model: Any, folder: Path) -> TextEncoder:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    length = model.config.text_config.max_position_embeddings

    def tokenize(sentences: list[str]) -> list[list[int]]:
        # SigLIP is read at its last place, so it needs all of its padding.
        return list(tokenizer(sentences, padding="max_length", max_length=length, truncation=True)["input_ids"])

    return TextEncoder(tokenize, lambda tokens: model.get_text_features(input_ids=tokens).pooler_output)
