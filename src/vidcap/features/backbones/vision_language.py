"""An image-text-to-text model of the transformers library, in two halves.

Its vision tower turns a frame into visual tokens. Its language model reads them as part of a prompt.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from vidcap import hardware
from vidcap.errors import VidcapError, some
from vidcap.features import quantised
from vidcap.features.assets import Assets
from vidcap.features.backbones.attention import speed_up

# Processors' options for cutting a picture into tiles, each of which would cost as much as a frame.
_TILING = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan")
_MARK = "Caption"  # stands for a reply, to find what the chat template puts around one


@dataclass(frozen=True)
class Prompt:
    """What comes before a caption, with places for a clip's visual tokens."""

    ids: Tensor
    visual: Tensor  # those places
    positions: Tensor  # (tokens), or (axes, tokens) for a model that counts rows and columns of pictures
    lead: str  # what a reply begins with, such as a space
    stop: int  # the token that ends a reply

    def fill(self, embed: Callable[[Tensor], Tensor], tokens: Tensor) -> Tensor:
        """(clips, visual tokens, size) -> (clips, tokens, size)"""
        embedded = embed(self.ids).repeat(len(tokens), 1, 1)
        return embedded.index_copy_(1, self.visual, tokens.to(embedded))


@dataclass(frozen=True)
class VisionLanguageModel:
    name: str
    model: Any
    processor: Any

    def visual_tokens(self, frames: Tensor) -> Tensor:
        """(frames, height, width, 3) uint8 -> (frames, tokens, size)"""
        encode = self.model.base_model.get_image_features
        inputs = self._on_device(self.processor.image_processor(list(frames.movedim(-1, 1)), return_tensors="pt"))
        tokens = torch.cat(list(encode(**_accepted(encode, inputs), return_dict=True).pooler_output))
        return tokens.view(len(frames), -1, tokens.shape[-1])

    def inputs(self, text: str, frames: list[np.ndarray]) -> dict[str, Tensor]:
        """What the library's own processor gives the whole model, for a request about these frames."""
        chat = self.processor.apply_chat_template([_request(text, len(frames))], add_generation_prompt=True)
        start = self.processor.tokenizer.bos_token
        needs_start = not (start and chat.startswith(start))
        return self._on_device(
            self.processor(text=[chat], images=[frames], add_special_tokens=needs_start, return_tensors="pt")
        )

    def prompt(self, text: str, frames: int, side: int) -> Prompt:
        tokenizer = self.processor.tokenizer
        if reserved := [token for token in self.special_tokens().values() if token in text]:
            raise VidcapError(f"The prompt holds {some(reserved)}, which {self.name} reserves. Leave that out.")
        inputs = self.inputs(text, [np.zeros((side, side, 3), np.uint8)] * frames)
        ids = inputs["input_ids"][0]
        if locate := getattr(self.model.base_model, "get_rope_index", None):
            positions = locate(**_accepted(locate, inputs))[0][:, 0]
        else:
            positions = torch.arange(len(ids), device=ids.device)
        reply = {"role": "assistant", "content": [{"type": "text", "text": _MARK}]}
        asked = self.processor.apply_chat_template([_request(text, frames)], add_generation_prompt=True)
        lead, _, ending = self.processor.apply_chat_template([_request(text, frames), reply]).rpartition(_MARK)
        stops = (
            token for token in tokenizer.encode(ending, add_special_tokens=False) if token in self.special_tokens()
        )
        return Prompt(
            ids,
            (ids == self.model.config.image_token_id).nonzero()[:, 0],
            positions,
            lead.removeprefix(asked) if lead.startswith(asked) else "",
            next(stops, tokenizer.eos_token_id),
        )

    def special_tokens(self) -> dict[int, str]:
        added = self.processor.tokenizer.added_tokens_decoder
        return {number: token.content for number, token in added.items() if token.special}

    def _on_device(self, batch: Any) -> dict[str, Tensor]:
        return dict(batch.to(device=self.model.device, dtype=self.model.dtype))


@lru_cache(maxsize=2)
def load_vision_language(name: str, weights: Assets, precision: str) -> VisionLanguageModel:
    """The model is shared by all who ask for it, so nothing may change it."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    auto: Any = transformers.AutoModelForImageTextToText
    try:
        model, loaded = auto.from_pretrained(
            weights.folder,
            dtype=hardware.compute_type(precision),
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        processor = transformers.AutoProcessor.from_pretrained(weights.folder, trust_remote_code=False)
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[0]
        raise VidcapError(f"{name} is not an image-text-to-text model that transformers can load: {cause}") from error
    if missing := sorted(loaded["missing_keys"]):
        raise VidcapError(f"These weights are not those of {name}: they lack {some(missing)}.")
    pictures = processor.image_processor
    for option in (option for option in _TILING if hasattr(pictures, option)):
        setattr(pictures, option, False)
    if tile := getattr(pictures, "max_image_size", None):  # or it would enlarge a frame to many tiles, and shrink it
        pictures.size = type(pictures.size)(**tile)
    for layer in model.modules():  # or the patches would stay transposed in memory, and every layer would copy them
        if isinstance(layer, torch.nn.Conv2d):
            layer.to(memory_format=torch.channels_last)
    speed_up(model.to(hardware.device()), precision)
    if quantised.is_used(precision):  # tuning needs the language model as it is, and a search converts its own copy
        quantised.convert(model, bits=8, skip=(model.get_decoder(), model.get_output_embeddings()))
    return VisionLanguageModel(name, model.eval().requires_grad_(False), processor)


def _request(text: str, frames: int) -> dict[str, Any]:
    return {"role": "user", "content": [*[{"type": "image"}] * frames, {"type": "text", "text": text}]}


def _accepted(function: Callable[..., Any], inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: value for name, value in inputs.items() if name in inspect.signature(function).parameters}
