"""The caption generator: a residual LSTM that is started by one input, kept informed by another, and may attend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from vidcap.models import lstm
from vidcap.models.dropout import Dropout
from vidcap.models.inputs import Inputs, Shapes, joined
from vidcap.models.vocabulary import END
from vidcap.recipes import settings


@dataclass(frozen=True)
class Context:
    """What the generator knows of some clips."""

    init: Tensor | None  # (clips, width)
    persist: Tensor | None  # (clips, 4 * width)
    frames: Tensor | None  # (clips, rows, width)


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
        self.frames = nn.ModuleList(nn.Linear(shapes[name][1], width) for name in design.attend)
        self.query = nn.Linear(width, width, bias=False) if design.attend else None
        self.layers = nn.ModuleList(_Layer(width) for _ in range(design.depth))
        self.output = nn.Linear(width, words)

    def context(self, clips: Mapping[str, Tensor]) -> Context:
        rows, means = self.inputs(clips)
        frames = [project(rows[name]) for name, project in zip(self.design.attend, self.frames, strict=True)]
        return Context(
            self.init(self.dropout(joined(means, self.design.init))) if self.init else None,
            self.persist(self.dropout(joined(means, self.design.persist))) if self.persist else None,
            torch.cat(frames, dim=1) if frames else None,
        )

    def forward(self, context: Context, sentences: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """Predict each word of (clips, places) sentences, and their END. Padding costs nothing.

        Returns the (tokens, words) logits, the (tokens,) right answers, and the sentence that each belongs to.
        """
        lengths = (sentences != END).sum(axis=1) + 1
        longest_first = np.argsort(-lengths, kind="stable")
        places, ranks = np.nonzero(np.arange(lengths.max())[:, None] < lengths[longest_first])
        owners, sizes = longest_first[ranks], np.bincount(places).tolist()
        packed = np.stack([np.where(places, sentences[owners, places - 1], END), sentences[owners, places], owners])
        previous, answers, owner = torch.from_numpy(packed).to(self.output.weight.device, non_blocking=True)

        x, clips = self.embedding(previous), owner
        if context.init is not None:
            first = owner[: sizes[0]]
            x, clips, sizes = torch.cat([context.init[first], x]), torch.cat([first, owner]), [sizes[0], *sizes]
        for depth, layer in enumerate(self.layers):
            output = lstm.recur(self._gates(depth, x, context, clips), layer.recurrent, sizes)  # type: ignore[arg-type]
            x = self._after(depth, x, output, context, clips)
        return self.output(self.dropout(x[-len(answers) :])), answers, owner

    def start(self, context: Context, clips: int) -> State:
        zeros = self.output.weight.new_zeros(clips, self.design.width)
        state = State(torch.arange(clips, device=zeros.device), [(zeros, zeros)] * self.design.depth)
        return state if context.init is None else self._advance(context.init, state, context)[1]

    def step(self, words: Tensor, state: State, context: Context) -> tuple[Tensor, State]:
        """The (sentences, words) logits of what follows `words`."""
        x, state = self._advance(self.embedding(words), state, context)
        return self.output(x).float(), state

    def _advance(self, x: Tensor, state: State, context: Context) -> tuple[Tensor, State]:
        layers = []
        for depth, (layer, (output, memory)) in enumerate(zip(self.layers, state.layers, strict=True)):
            gates = self._gates(depth, x, context, state.clips) + nn.functional.linear(output, layer.recurrent)  # type: ignore[arg-type]
            layers.append(lstm.cell(gates.float(), memory))
            x = self._after(depth, x, layers[-1][0], context, state.clips)
        return x, State(state.clips, layers)

    def _gates(self, depth: int, x: Tensor, context: Context, clips: Tensor) -> Tensor:
        gates: Tensor = self.layers[depth].gates(self.dropout(x))  # type: ignore[operator]
        return gates if depth or context.persist is None else gates + context.persist.index_select(0, clips)

    def _after(self, depth: int, x: Tensor, output: Tensor, context: Context, clips: Tensor) -> Tensor:
        """A layer's result. Attention follows the first layer and feeds no recurrence, so all steps run at once."""
        if depth:
            return x + output
        if self.query is None or context.frames is None:
            return output
        frames = context.frames.index_select(0, clips)
        shares = ((frames * self.query(output)[:, None]).sum(dim=2) * self.design.width**-0.5).softmax(dim=1)
        return output * (1 + (shares[:, :, None].to(frames.dtype) * frames).sum(dim=1).tanh())
