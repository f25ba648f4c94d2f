"""Image and video models of the transformers library, such as SigLIP, DINOv2, X-CLIP and V-JEPA 2."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor

from vidcap.data.video import Fit
from vidcap.errors import VidcapError, some
from vidcap.features.assets import Assets
from vidcap.features.backbones.base import IMAGENET_MEAN, IMAGENET_STD, Backbone, TextEncoder
from vidcap.features.backbones.preprocessing import check_preprocessing
from vidcap.storage import read_json

_CONVNEXT_WARPS_FROM = 384  # pixels; at this size and above, processors with a `crop_pct` do not crop


def load(name: str, weights: Assets, device: torch.device, dtype: torch.dtype) -> Backbone:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = weights.folder
    try:
        model, loaded = transformers.AutoModel.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
        takes_videos = model.main_input_name == "pixel_values_videos"
        auto = transformers.AutoVideoProcessor if takes_videos else transformers.AutoImageProcessor
        processor = None if weights.format == 1 else auto.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise VidcapError(f"{name} is not an image or video model that transformers can load: {error}") from error
    # A classifier's checkpoint may have no pooler; its random stand-in is then never read.
    if missing := sorted(key for key in loaded["missing_keys"] if not key.startswith("pooler.")):
        raise VidcapError(f"These weights are not those of {name}: they lack {some(missing)}.")
    model.to(device).eval()
    methods = ("get_video_features", "get_image_features", "get_vision_features")
    encode = next((getattr(model, method) for method in methods if hasattr(model, method)), model)

    def forward(pixels: Tensor) -> Tensor:
        output = encode(pixel_values_videos=pixels) if takes_videos else encode(pixel_values=pixels)
        if isinstance(output, Tensor):
            return output.mean(1)
        pooled = None if loaded["missing_keys"] else output.get("pooler_output")
        return output.last_hidden_state.mean(1) if pooled is None else pooled.flatten(1)

    config = getattr(model.config, "vision_config", model.config)
    backbone = Backbone(
        forward,
        *(_preprocessing(name, processor.to_dict()) if processor else _format1_preprocessing(folder)),
        frames=getattr(config, "num_frames", 0) or getattr(config, "frames_per_clip", 0),
        text=(lambda: _text(model, folder)) if hasattr(model, "get_text_features") else None,
        network=model,
    )
    if processor:
        check_preprocessing(name, backbone, _of_one_picture(processor, takes_videos))
    return backbone


def _preprocessing(name: str, processor: dict[str, Any]) -> tuple[Fit, list[float], list[float]]:
    size = processor.get("size") or {}
    crop = processor["crop_size"]["height"] if processor.get("do_center_crop") else None
    if (short := size.get("shortest_edge")) and processor.get("crop_pct"):
        cropped = Fit(scale=int(short / processor["crop_pct"]), crop=short)
        fit = cropped if short < _CONVNEXT_WARPS_FROM else Fit(stretch=(short, short))
    elif short and crop:
        fit = Fit(scale=short, crop=crop)
    elif size.get("height"):
        fit = Fit(stretch=(size["width"], size["height"]), crop=crop)
    else:
        raise VidcapError(f"{name} takes pictures of varying size, and vidcap gives one size. Choose another backbone.")
    unit = 255 * processor["rescale_factor"] if processor.get("do_rescale") else 255
    mean, std = (processor["image_mean"], processor["image_std"]) if processor.get("do_normalize") else (0, 1)
    per_channel = [(torch.tensor(values, dtype=torch.float64).expand(3) / unit).tolist() for values in (mean, std)]
    return fit, per_channel[0], per_channel[1]


def _format1_preprocessing(folder: Path) -> tuple[Fit, list[float], list[float]]:
    """Models of format 1 were trained on frames that were always square, and must go on getting them."""
    processor = read_json(min(folder.glob("*preprocessor_config.json")))
    size, crop = (
        value.get("shortest_edge") or value["height"] if isinstance(value, dict) else value
        for value in (processor["size"], processor.get("crop_size") or processor["size"])
    )
    cropped = processor.get("do_center_crop") or "shortest_edge" in str(processor["size"])
    fit = Fit(scale=max(size, crop), crop=crop) if cropped else Fit(stretch=(size, size))
    return fit, processor.get("image_mean", IMAGENET_MEAN), processor.get("image_std", IMAGENET_STD)


def _of_one_picture(processor: Any, takes_videos: bool) -> Callable[[Image.Image], Tensor]:
    def prepare(picture: Image.Image) -> Tensor:
        batch = processor([picture], return_tensors="pt")["pixel_values_videos" if takes_videos else "pixel_values"]
        return batch.flatten(0, -4)[0]

    return prepare


def _text(model: Any, folder: Path) -> TextEncoder:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    length = model.config.text_config.max_position_embeddings

    def tokenize(sentences: list[str]) -> list[list[int]]:
        # SigLIP is read at its last place, so it needs all of its padding.
        return list(tokenizer(sentences, padding="max_length", max_length=length, truncation=True)["input_ids"])

    return TextEncoder(tokenize, lambda tokens: model.get_text_features(input_ids=tokens).pooler_output)
