"""The caption generator: a residual LSTM that is started by one input and kept informed by another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from vidcap.models.data import Shapes
from vidcap.models.generators.lstm import Lstm
from vidcap.models.generators.lstm.word_match import WordMatch
from vidcap.models.inputs import Inputs, joined
from vidcap.models.vocabulary import END
from vidcap.settings.sections import Training

IGNORED = -100  # a target that torch's cross-entropy leaves out
# A batch's tokens are padded to a multiple of this, because oneDNN compiles and keeps a kernel for each size.
_TOKENS_STEP = 32


@dataclass(frozen=True)
class Context:
    """What the generator knows of some clips."""

    init: Tensor | None  # (clips, width)
    persist: Tensor | None  # (clips, 4 * width)
    matches: Tensor | None  # (clips, words)


@dataclass(frozen=True)
class State:
    """The recurrent state of some partly written sentences."""

    clips: Tensor  # (sentences,), indices into the context
    layers: list[tuple[Tensor, Tensor]]  # each layer's hidden and cell states, (sentences, width)

    def __getitem__(self, rows: Tensor) -> "State":
        return State(self.clips[rows], [(hidden[rows], cell[rows]) for hidden, cell in self.layers])


class Layer(nn.Module):
    """An LSTM layer that takes its input as gate values, so that the `persist` features can be added to them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates = nn.Linear(width, 4 * width)
        self.recurrent = nn.Parameter(torch.empty(4 * width, width).uniform_(-(width**-0.5), width**-0.5))

    def step(self, gates: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """(sentences, 4 * width) gate values and the last state -> the next hidden and cell states."""
        gates = (gates + nn.functional.linear(hidden, self.recurrent)).float()
        output_gate, input_gate, forget_gate, candidate = gates.chunk(4, dim=1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell

    def forward(self, gates: Tensor, sizes: list[int]) -> Tensor:
        """(tokens, 4 * width) -> (tokens, width). As in a PackedSequence, step i has `sizes[i]` sentences."""
        hidden = cell = self.recurrent.new_zeros(sizes[0], self.recurrent.shape[1])
        outputs = []
        for step in gates.split(sizes):
            hidden, cell = self.step(step, hidden[: len(step)], cell[: len(step)])
            outputs.append(hidden)
        return torch.cat(outputs)


class LstmNetwork(nn.Module):
    def __init__(self, design: Lstm, training: Training, shapes: Shapes, categories: Sequence[str], words: int) -> None:
        super().__init__()
        self.design, width = design, design.width
        self.inputs = Inputs(shapes, categories, training)
        self.dropout = nn.Dropout(training.dropout)
        self.embedding = nn.Embedding(words, width)
        init, persist = self.inputs.size(design.init), self.inputs.size(design.persist)
        self.init = nn.Linear(init, width) if init else None
        self.persist = nn.Linear(persist, 4 * width, bias=False) if persist else None
        self.layers = nn.ModuleList(Layer(width) for _ in range(design.depth))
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
        """Predict each word of (sentences, positions), and their END. They are packed, so padding costs no work.

        There is one sentence for each clip of the context, unless `of_clips` says whose each is. Returns the
        (tokens, words) logits, the (tokens,) targets, some of them IGNORED, and the sentence of each.
        """
        true_lengths = (sentences != END).sum(axis=1) + 1
        lengths = true_lengths + (np.arange(len(sentences)) < -true_lengths.sum() % _TOKENS_STEP)
        sentences = np.pad(sentences, ((0, 0), (0, 1)), constant_values=END)
        longest_first = np.argsort(-lengths, kind="stable")
        positions, ranks = np.nonzero(np.arange(lengths.max())[:, None] < lengths[longest_first])
        owners, sizes = longest_first[ranks], np.bincount(positions).tolist()
        before = np.where(positions, sentences[owners, positions - 1], END)
        expected = np.where(positions < true_lengths[owners], sentences[owners, positions], IGNORED)
        packed = np.stack([before, expected, owners, owners if of_clips is None else of_clips[owners]])
        previous, targets, owner, clips = torch.from_numpy(packed).to(self.output.weight.device, non_blocking=True)
        return self._predict(context, previous, clips, sizes), targets, owner

    def padded(self, context: Context, sentences: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and targets of `forward`, with all the padding, so that the work depends only on the shape."""
        count, positions = sentences.shape
        previous = nn.functional.pad(sentences.T[:-1], (0, 0, 1, 0), value=END).flatten()
        tokens = torch.arange(count * positions, device=sentences.device)
        targets = sentences.T.flatten().masked_fill((previous == END) & (tokens >= count), IGNORED)
        return self._predict(context, previous, tokens % count, [count] * positions), targets

    def _predict(self, context: Context, previous: Tensor, clips: Tensor, sizes: list[int]) -> Tensor:
        """The tokens are packed: `sizes[i]` of them are at position i of their sentences."""
        x = self.embedding(previous)
        if context.init is not None:
            first = clips[: sizes[0]]
            x = torch.cat([context.init.index_select(0, first), x])
            clips, sizes = torch.cat([first, clips]), [sizes[0], *sizes]
        for depth, layer in enumerate(self.layers):
            output = layer(self._gates(depth, x, context, clips), sizes)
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
        for depth, (layer, previous) in enumerate(zip(self.layers, state.layers, strict=True)):
            layers.append(layer.step(self._gates(depth, x, context, state.clips), *previous))  # type: ignore[operator]
            x = x + layers[-1][0] if depth else layers[-1][0]
        return x, State(state.clips, layers)

    def _gates(self, depth: int, x: Tensor, context: Context, clips: Tensor) -> Tensor:
        gates: Tensor = self.layers[depth].gates(self.dropout(x))  # type: ignore[operator]
        return gates if depth or context.persist is None else gates + context.persist.index_select(0, clips)
