"""Whether a model gives the same result through vidcap's cached tokens and trees as through its own library."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vidcap.errors import VidcapError
from vidcap.features import quantised
from vidcap.features.extractor import Extractors
from vidcap.models.generators.pretrained import Pretrained
from vidcap.models.generators.pretrained.forest import Forest
from vidcap.models.generators.pretrained.network import LanguageModel, source_of
from vidcap.models.generators.pretrained.stepping import Stepper

_CAPTIONS = ("Two dogs run along a beach.", "A red square turns.")
# The error that is allowed in the logits, as a share of their spread.
_TOLERANCE = {torch.float32: 0.002, torch.bfloat16: 0.05}


def check_support(design: Pretrained, extractors: Extractors) -> None:
    # In 8 bits, the least difference between the two ways would change the rounding of all that follows.
    extractors = {
        name: replace(each, precision="float32") if quantised.is_used(each.precision) else each
        for name, each in extractors.items()
    }
    name = source_of(design, extractors)[1].name
    try:
        ours, theirs, dtype = probe(design, extractors)
    except (TypeError, ValueError, AttributeError, LookupError, RuntimeError) as error:
        raise VidcapError(f"vidcap cannot run {name} as a generator ({type(error).__name__}: {error}).") from error
    if not (ours - theirs).std() <= _TOLERANCE[dtype] * theirs.std():
        raise VidcapError(
            f"vidcap cannot run {name} as a generator, because its language model does more than read visual tokens "
            "and text in order. Choose another, such as one of SmolVLM, LLaVA or Qwen2-VL."
        )


@torch.no_grad()
def probe(design: Pretrained, extractors: Extractors) -> tuple[Tensor, Tensor, torch.dtype]:
    """The logits along a caption of random pictures: from a forest that holds others too, and from the library."""
    settings, source = source_of(design, extractors)
    model = LanguageModel.of(design, extractors)
    coarse = np.random.default_rng(0).integers(0, 256, (design.frames_together, 4, 4, 3), np.uint8)
    rows = np.arange(settings.side) * 4 // settings.side
    frames = np.ascontiguousarray(coarse[:, rows][:, :, rows])
    view = source.visual_tokens(torch.from_numpy(frames)).flatten(0, 1).float().cpu().numpy()

    (other, caption), forest = model.encode(_CAPTIONS), Forest(2)
    *_, nodes = forest.add(0, other), forest.add(1, other), forest.add(1, caption)
    stepper = Stepper(model, rows=1)
    ours = torch.cat([stepper.start([[-view, view]]), stepper.step([forest], len(forest) - 2)], dim=1)[0, nodes]

    inputs = source.inputs(design.prompt, list(frames))
    length, reply = inputs["input_ids"].shape[1], torch.tensor([caption], device=model.device)
    for key in (key for key in inputs if key.endswith("_ids") or key == "attention_mask"):
        added = reply if key == "input_ids" else torch.full_like(reply, key == "attention_mask")
        inputs[key] = torch.cat([inputs[key], added], dim=1)
    return ours, source.model(**inputs).logits[0, length - 1 :].float(), source.model.dtype
