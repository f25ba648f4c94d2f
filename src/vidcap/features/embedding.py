"""The features that a pretrained network gives: frames, the pyramid, segments, and sentences."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from vidcap import hardware
from vidcap.data.video import Clip, Fit, Sampling
from vidcap.data.workers import streams
from vidcap.errors import ClipError, VidcapError
from vidcap.features import pyramid
from vidcap.features.backbones.base import Backbone, TextEncoder
from vidcap.features.backbones.loading import load_backbone
from vidcap.features.batching import Lane, run_batched
from vidcap.features.extractor import Arrays, Extractor
from vidcap.features.sampling import SampleTask, SegmentTask, decode
from vidcap.progress import reporting
from vidcap.recipes.settings import Frames, Pyramid, Segments, Trajectories

_IMAGES = {"cpu": 8, "cuda": 288}  # in a batch
_VIDEO_FRAMES = {"cpu": 8, "cuda": 512}
_SENTENCES = {"cpu": 32, "cuda": 512}


def backbone_of(extractor: Extractor) -> Backbone:
    """The extractor's network, loaded and checked to be of the right sort."""
    settings = extractor.settings
    assert not isinstance(settings, Trajectories) and settings.backbone and extractor.assets
    backbone = load_backbone(settings.backbone, extractor.assets, extractor.precision)
    if isinstance(settings, Segments) and not backbone.frames:
        raise VidcapError(f"{settings.backbone} is an image network. Use it with kind: frames or kind: pyramid.")
    if isinstance(settings, Frames | Pyramid) and backbone.frames:
        raise VidcapError(f"{settings.backbone} is a video network. Use it with kind: segments.")
    if isinstance(settings, Pyramid) and backbone.shape != (backbone.side, backbone.side):
        raise VidcapError(f"{settings.backbone} does not take square pictures, which kind: pyramid gives.")
    return backbone


def embed_clips(variants: Mapping[str, Extractor], clips: list[Clip]) -> Iterator[Arrays | ClipError]:
    """Each clip's rows, by variant. Sampled frames share their decoding, and the pyramid's poolings their network."""
    extractors = list(variants.values())
    pooled = isinstance(extractors[0].settings, Pyramid)
    extractors = extractors[:1] if pooled else extractors
    for rows in run_batched([_lane(each) for each in extractors], decoded(extractors, clips)):
        if isinstance(rows, ClipError):
            yield rows
        elif pooled:
            yield {pooling: rows[0][:, index] for index, pooling in enumerate(pyramid.POOLINGS)}
        else:
            yield dict(zip(variants, rows, strict=True))


def warm_up_network(extractor: Extractor) -> None:
    """Run it on a blank input, which loads its weights and readies its kernels."""
    backbone = backbone_of(extractor)
    shape = (pyramid.frame_side(backbone.side),) * 2 if isinstance(extractor.settings, Pyramid) else backbone.shape
    blank = np.zeros((1, *[backbone.frames] * bool(backbone.frames), *shape, 3), np.uint8)
    list(run_batched([_lane(extractor)], [[(0, blank)]]))


def check_backbone(extractor: Extractor) -> bool:
    """Load it and run it once, so that one which vidcap cannot use is refused before any work."""
    try:
        warm_up_network(extractor)
    except (TypeError, ValueError, AttributeError, KeyError, RuntimeError) as error:
        name = getattr(extractor.settings, "backbone", "")
        raise VidcapError(f"vidcap cannot run {name} as a backbone ({type(error).__name__}: {error}).") from error
    return True


def _lane(extractor: Extractor) -> Lane:
    """From a batch of decoded pixels to its rows."""
    backbone, dtype = backbone_of(extractor), hardware.compute_type(extractor.precision)
    mean, std = (255 * torch.tensor(values, device=hardware.device()) for values in (backbone.mean, backbone.std))

    def network(pixels: Tensor) -> Tensor:
        images = torch.addcmul(-mean / std, pixels, 1 / std).to(dtype).movedim(-1, -3)
        if isinstance(extractor.settings, Pyramid):
            return pyramid.pool(backbone.forward(pyramid.regions(images, backbone.side)).float())
        return backbone.forward(images)

    return Lane(network, batch_size(extractor), mean=not isinstance(extractor.settings, Frames))


def decoded(extractors: Sequence[Extractor], clips: list[Clip]) -> Iterator[Iterable[tuple[int, np.ndarray]]]:
    """For each clip, chunks of the frames or segments that each extractor's network reads."""
    task: SampleTask | SegmentTask
    if isinstance(settings := extractors[0].settings, Segments):
        (backbone,) = map(backbone_of, extractors)
        task = SegmentTask(clips[0], backbone.fit, backbone.frames, None if settings.spread else settings.length)
    else:
        task = SampleTask(clips[0], tuple(map(_sampling, extractors)))
    return streams(decode, (replace(task, clip=clip) for clip in clips))


def _sampling(extractor: Extractor) -> Sampling:
    settings, backbone = extractor.settings, backbone_of(extractor)
    if isinstance(settings, Pyramid):
        side = pyramid.frame_side(backbone.side)
        return Sampling(Fit(stretch=(side, side)), fps=settings.fps)
    assert isinstance(settings, Frames)
    return Sampling(backbone.fit, settings.frames)


def batch_size(extractor: Extractor) -> int:
    """In frames, or in segments."""
    settings, device = extractor.settings, hardware.device().type
    if isinstance(settings, Frames):
        # On a CPU, padding a lone clip's batch costs time, and 4 frames run about as fast as 8.
        return min(_IMAGES[device], max(settings.frames, 4)) if device == "cpu" else _IMAGES[device]
    if isinstance(settings, Pyramid):
        return max(1, _IMAGES[device] // pyramid.REGIONS)
    return max(1, _VIDEO_FRAMES[device] // backbone_of(extractor).frames)


def text_embedder(extractor: Extractor) -> Callable[[Sequence[str]], np.ndarray] | None:
    """The text encoder that goes with a feature, if its backbone has one."""
    text = backbone_of(extractor).text if extractor.assets and extractor.settings.kind != "trajectories" else None
    return partial(embed_sentences, text()) if text else None


def embed_sentences(encoder: TextEncoder, sentences: Sequence[str]) -> np.ndarray:
    """(sentences, size), in the space of the backbone's frames."""
    tokens = encoder.tokenize(list(sentences))
    by_length = defaultdict(list)
    for index, row in enumerate(tokens):
        by_length[len(row)].append(index)
    parts: list[np.ndarray] = []
    lane = Lane(encoder.forward, _SENTENCES[hardware.device().type])
    with reporting("embedding", len(tokens), "sentence") as progress:
        for indices in by_length.values():
            for start in range(0, len(indices), lane.size):
                chunk = np.array([tokens[index] for index in indices[start : start + lane.size]])
                (rows,) = run_batched([lane], [[(0, chunk)]])
                assert isinstance(rows, list)
                parts += rows
                progress.update(len(chunk))
    return np.concatenate(parts)[np.argsort(np.concatenate(list(by_length.values())))]
