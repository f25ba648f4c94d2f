"""The default recipe's vision-language model as its own library runs it, which is the baseline for two parts."""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

from vidcap import hardware
from vidcap.data.video import Clip, Fit, sample_frames
from vidcap.recipes.loading import load_recipe


class Library:
    """It reads the middle frame as one tile, as vidcap does, and decodes it with vidcap's own reader."""

    def __init__(self) -> None:
        recipe = load_recipe("default")
        feature, self.design = recipe.features["vision"], recipe.generators["pretrained"]
        one_tile = {"do_image_splitting": False, "size": {"longest_edge": feature.side}}
        self.processor = transformers.AutoProcessor.from_pretrained(feature.backbone, **one_tile)
        auto, dtype = transformers.AutoModelForImageTextToText, hardware.compute_type("auto")
        self.model = auto.from_pretrained(feature.backbone, dtype=dtype).to(hardware.device())

    def inputs(self, clips: Sequence[Path], captions: Sequence[str] = ()) -> dict[str, torch.Tensor]:
        request = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": self.design.prompt}]}
        replies = [[{"role": "assistant", "content": [{"type": "text", "text": text}]}] for text in captions]
        chats = [[request, *reply] for reply in replies or [[]] * len(clips)]
        texts = [self.processor.apply_chat_template(chat, add_generation_prompt=not captions) for chat in chats]
        frames = [list(sample_frames(Clip(clip), Fit(), 1)) for clip in clips]
        inputs = self.processor(text=texts, images=frames, padding=True, return_tensors="pt")
        return inputs.to(self.model.device, self.model.dtype)

    @torch.inference_mode()
    def generate(self, clips: Sequence[Path]) -> list[str]:
        """The first sentence of each greedy reply, from one batch."""
        stops, inputs = self.processor.tokenizer.convert_tokens_to_ids([".", "<end_of_utterance>"]), self.inputs(clips)
        ids = self.model.generate(**inputs, max_new_tokens=60, do_sample=False, eos_token_id=stops, use_cache=True)
        texts = self.processor.batch_decode(ids[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return [text.strip() for text in texts]
