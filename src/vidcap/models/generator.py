"""The caption generator: a residual LSTM that is started by one input and kept informed by another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from vidcap.models import lstm
from vidcap.models.cross_entropy import IGNORED
from vidcap.models.dropout import Dropout
from vidcap.models.inputs import Inputs, Shapes, joined
from vidcap.models.vocabulary import END
from vidcap.models.word_match import WordMatch
from vidcap.recipes import settings

# A batch's tokens are made up to a multiple of this. oneDNN compiles and keeps a kernel for each size that it meets.
_TOKENS_STEP = 32


@dataclass(frozen=True)
class Context:
    """What the generator knows of some clips."""

    init: Tensor | None  # (clips, width)
    persist: Tensor | None  # (clips, 4 * width)
    matches: Tensor | None  # (clips, words)


@dataclass(frozen=True)
class State:
    """Sentences in the making."""

    clips: Tensor  # (sentences,), indices into the context
    layers: list[tuple[Tensor, Tensor]]  # each layer's output and memory, (sentences, width)

    def __getitem__(self, rows: Tensor) -> "State":
        return State(self.clips[rows], [(output[rows], memory[rows]) for output, memory in self.layers])


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates = nn.Linear(width, 4 * width)
        self.recurrent = nn.Parameter(torch.empty(4 * width, width).uniform_(-(width**-0.5), width**-0.5))


class Generator(nn.Module):
    def __init__(
        self,
        design: settings.Generator,
        training: settings.Training,
        shapes: Shapes,
        categories: Sequence[str],
        words: int,
    ) -> None:
        super().__init__()
        self.design, width = design, design.width
        self.inputs = Inputs(shapes, categories, training)
        self.dropout = Dropout(training.dropout)
        self.embedding = nn.Embedding(words, width)
        init, persist = self.inputs.size(design.init), self.inputs.size(design.persist)
        self.init = nn.Linear(init, width) if init else None
        self.persist = nn.Linear(persist, 4 * width, bias=False) if persist else None
        self.layers = nn.ModuleList(_Layer(width) for _ in range(design.depth))
        self.output = nn.Linear(width, words)
        self.matchers = nn.ModuleList(WordMatch(shapes[name][1], words) for name in design.match)
        self.trust = nn.Linear(width, 1) if design.match else None
        if self.trust:
            nn.init.zeros_(self.trust.weight)
            nn.init.constant_(self.trust.bias, 0.3)

    def context(self, clips: Mapping[str, Tensor]) -> Context:
        means = self.inputs(clips)
        matches = [match(clips[name]) for name, match in zip(self.design.match, self.matchers, strict=True)]
        return Context(
            self.init(self.dropout(joined(means, self.design.init))) if self.init else None,
            self.persist(self.dropout(joined(means, self.design.persist))) if self.persist else None,
            torch.stack(matches).mean(dim=0) if matches else None,
        )

    def forward(
        self, context: Context, sentences: np.ndarray, of_clips: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Predict each word of (sentences, places), and their END. Padding costs next to nothing.

        There is one sentence for each clip of the context, unless `of_clips` says whose each is. Returns the
        (tokens, words) logits, the (tokens,) right answers, some of them IGNORED, and the sentence of each.
        """
        true_lengths = (sentences != END).sum(axis=1) + 1
        lengths = true_lengths + (np.arange(len(sentences)) < -true_lengths.sum() % _TOKENS_STEP)
        sentences = np.pad(sentences, ((0, 0), (0, 1)), constant_values=END)
        longest_first = np.argsort(-lengths, kind="stable")
        places, ranks = np.nonzero(np.arange(lengths.max())[:, None] < lengths[longest_first])
        owners, sizes = longest_first[ranks], np.bincount(places).tolist()
        before = np.where(places, sentences[owners, places - 1], END)
        right = np.where(places < true_lengths[owners], sentences[owners, places], IGNORED)
        packed = np.stack([before, right, owners, owners if of_clips is None else of_clips[owners]])
        previous, answers, owner, clips = torch.from_numpy(packed).to(self.output.weight.device, non_blocking=True)
        return self._predict(context, previous, clips, sizes), answers, owner

    def padded(self, context: Context, sentences: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and answers of `forward`, with all the padding, so that the work depends only on the shape."""
        count, places = sentences.shape
        previous = nn.functional.pad(sentences.T[:-1], (0, 0, 1, 0), value=END).flatten()
        tokens = torch.arange(count * places, device=sentences.device)
        answers = sentences.T.flatten().masked_fill((previous == END) & (tokens >= count), IGNORED)
        return self._predict(context, previous, tokens % count, [count] * places), answers

    def _predict(self, context: Context, previous: Tensor, clips: Tensor, sizes: list[int]) -> Tensor:
        """Tokens go place by place, and place i has `sizes[i]` of them."""
        x = self.embedding(previous)
        if context.init is not None:
            first = clips[: sizes[0]]
            x = torch.cat([context.init.index_select(0, first), x])
            clips, sizes = torch.cat([first, clips]), [sizes[0], *sizes]
        for depth, layer in enumerate(self.layers):
            output = lstm.recur(self._gates(depth, x, context, clips), layer.recurrent, sizes)  # type: ignore[arg-type]
            x = x + output if depth else output
        return self._logits(self.dropout(x[-len(previous) :]), context, clips[-len(previous) :])

    def start(self, context: Context, clips: int) -> State:
        zeros = self.output.weight.new_zeros(clips, self.design.width)
        state = State(torch.arange(clips, device=zeros.device), [(zeros, zeros)] * self.design.depth)
        return state if context.init is None else self._advance(context.init, state, context)[1]

    def step(self, words: Tensor, state: State, context: Context) -> tuple[Tensor, State]:
        """The (sentences, words) logits of what follows `words`."""
        x, state = self._advance(self.embedding(words), state, context)
        return self._logits(x, context, state.clips).float(), state

    def _logits(self, x: Tensor, context: Context, clips: Tensor) -> Tensor:
        logits: Tensor = self.output(x)
        if self.trust is None or context.matches is None:
            return logits
        return logits.addcmul_(self.trust(x), context.matches.index_select(0, clips))

    def _advance(self, x: Tensor, state: State, context: Context) -> tuple[Tensor, State]:
        layers = []
        for depth, (layer, (output, memory)) in enumerate(zip(self.layers, state.layers, strict=True)):
            gates = self._gates(depth, x, context, state.clips) + nn.functional.linear(output, layer.recurrent)  # type: ignore[arg-type]
            layers.append(lstm.cell(gates.float(), memory))
            x = x + layers[-1][0] if depth else layers[-1][0]
        return x, State(state.clips, layers)

    def _gates(self, depth: int, x: Tensor, context: Context, clips: Tensor) -> Tensor:
        gates: Tensor = self.layers[depth].gates(self.dropout(x))  # type: ignore[operator]
        return gates if depth or context.persist is None else gates + context.persist.index_select(0, clips)
