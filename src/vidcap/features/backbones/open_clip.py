"""Any open_clip model: its image tower, and its text tower."""

from functools import cache
from typing import Any

import open_clip
import torch
from torch import Tensor, nn

from vidcap.data.video import Fit
from vidcap.errors import VidcapError
from vidcap.features.assets import Assets
from vidcap.features.backbones.base import Backbone, TextEncoder
from vidcap.features.backbones.preprocessing import check_preprocessing
from vidcap.features.backbones.weights import BARE_WEIGHTS

_LENGTH_STEP = 4  # tokens


def load(name: str, weights: Assets, device: torch.device, dtype: torch.dtype) -> Backbone:
    folder = weights.folder
    configured = (folder / "open_clip_config.json").exists()
    source = f"local-dir:{folder}" if configured else name.split("/")[1]
    try:
        model: Any = open_clip.create_model(
            source, None if configured else str(folder / BARE_WEIGHTS), require_pretrained=True
        )
    except (RuntimeError, ValueError) as error:
        raise VidcapError(f"open_clip cannot load {name}: {str(error)[:300]}") from error
    model.to(device, dtype).eval()
    config = model.visual.preprocess_cfg
    side = config["size"] if isinstance(config["size"], int) else config["size"][0]
    fit = Fit(stretch=(side, side)) if config["resize_mode"] == "squash" else Fit(scale=side, crop=side)
    text = cache(lambda: _text(model, source))  # made only once, since running it changes the model
    backbone = Backbone(model.encode_image, fit, config["mean"], config["std"], text=text, network=model)
    if weights.format > 1:  # an older model goes on getting the frames that it was trained on
        own = open_clip.image_transform(config["size"], False, config["mean"], config["std"], config["resize_mode"])
        check_preprocessing(name, backbone, own)
    return backbone


def _text(model: Any, source: str) -> TextEncoder:
    tokenizer = open_clip.get_tokenizer(source)
    if getattr(model, "attn_mask", None) is None or model.text_pool_type != "argmax":
        return TextEncoder(lambda sentences: tokenizer(sentences).tolist(), model.encode_text)

    # A causal tower is read at the end-of-text token, so the padding after it, most of the 77 places, can go.
    positions, mask = model.positional_embedding.detach(), model.attn_mask

    def tokenize(sentences: list[str]) -> list[list[int]]:
        tokens = tokenizer(sentences)
        lengths = (tokens.argmax(1) // _LENGTH_STEP + 1) * _LENGTH_STEP
        return [row[:length] for row, length in zip(tokens.tolist(), lengths.tolist(), strict=True)]

    def forward(tokens: Tensor) -> Tensor:
        length = tokens.shape[1]
        model.positional_embedding = nn.Parameter(positions[:length], requires_grad=False)
        model.attn_mask = mask[:length, :length]
        return model.encode_text(tokens)

    return TextEncoder(tokenize, forward)
