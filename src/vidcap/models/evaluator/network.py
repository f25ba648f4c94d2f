"""The evaluator: a CNN sentence encoder and a projection of the video, compared by cosine."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidcap.models.data import Shapes
from vidcap.models.evaluator import Evaluator
from vidcap.models.inputs import Inputs, joined
from vidcap.models.vocabulary import END


class EvaluatorNetwork(nn.Module):
    def __init__(self, design: Evaluator, shapes: Shapes, categories: Sequence[str], words: int) -> None:
        super().__init__()
        self.design = design
        self.inputs = Inputs(shapes, categories, design.training)
        self.dropout = nn.Dropout(design.training.dropout)
        self.embedding = nn.Embedding(words, design.word_size, padding_idx=END)
        self.embedding.weight.data *= 0.1
        self.convolutions = nn.ModuleList(nn.Linear(width * design.word_size, design.maps) for width in design.widths)
        self.projection = nn.Linear(self.inputs.size(design.inputs), len(design.widths) * design.maps)

    def sentences(self, words: Tensor) -> Tensor:
        """(sentences, positions), padded with END -> unit vectors. The amount of padding makes no difference."""
        positions, size = words.shape[1], self.design.word_size
        vectors = self.embedding(F.pad(words, (0, max(self.design.widths) - 1), value=END))
        # A window starts at each word. Wider filters read more of the same window.
        windows = torch.cat([vectors[:, start : start + positions] for start in range(max(self.design.widths))], dim=2)
        filters = zip(self.design.widths, self.convolutions, strict=True)
        maps = torch.cat([convolve(windows[:, :, : width * size]) for width, convolve in filters], dim=2)
        strongest = maps.float().masked_fill((words == END)[:, :, None], -math.inf).max(dim=1).values
        return F.normalize(strongest.tanh(), dim=1)

    def videos(self, clips: Mapping[str, Tensor]) -> Tensor:
        return F.normalize(self.projection(self.dropout(joined(self.inputs(clips), self.design.inputs))).float())

    def losses(self, clips: Mapping[str, Tensor], words: Tensor, clip_numbers: Tensor) -> Tensor:
        """Each clip's softmax loss over its own caption and the next ones in a shuffled batch, of other clips."""
        count, device = len(words), words.device
        offsets = torch.arange(min(count, self.design.negatives + 1), device=device)
        negatives = (torch.arange(count, device=device)[:, None] + offsets) % count
        cosines = (self.videos(clips) @ self.sentences(words).T).float().gather(1, negatives)
        also_true = (clip_numbers[negatives] == clip_numbers[:, None]) & (offsets > 0)
        return -(self.design.scale * cosines).masked_fill(also_true, -math.inf).log_softmax(dim=1)[:, 0]
