"""The language model of a vision-language model, run over trees of captions behind prompts.

All go into one sequence: the prompts, and then the trees' tokens. The attention mask keeps them apart.
"""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import DynamicCache

from vidcap.features.backbones.vision_language import Prompt, VisionLanguageModel
from vidcap.features.extractor import Extractors
from vidcap.features.kinds.tokens import Tokens
from vidcap.models.generators.pretrained import Pretrained
from vidcap.models.generators.pretrained.forest import Forest

TokenIds = Sequence[int]


class LanguageModel:
    def __init__(self, source: VisionLanguageModel, prompt: Prompt) -> None:
        self.prompt, self._tokenizer = prompt, source.processor.tokenizer
        self.decoder = _with_same_weights(source.model.get_decoder())  # an adapter changes only this copy
        self._embed, self._head = source.model.get_input_embeddings(), source.model.get_output_embeddings()
        self.device, self._visual_tokens = prompt.ids.device, int(prompt.visual.sum())
        self.stops = {prompt.stop, self._tokenizer.eos_token_id}
        unsayable = {*source.special_tokens(), *range(len(self._tokenizer), self._head.out_features)} - self.stops
        self.unsayable = torch.tensor(sorted(unsayable), dtype=torch.long, device=self.device)

    @classmethod
    def of(cls, design: Pretrained, extractors: Extractors) -> "LanguageModel":
        settings, source = source_of(design, extractors)
        return cls(source, source.prompt(design.prompt, design.frames_together, settings.side))

    def encode(self, captions: Sequence[str]) -> list[list[int]]:
        """A caption that spells out a special token is still only text."""
        texts = [self.prompt.lead + caption for caption in captions]
        return list(self._tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"])

    def decode(self, tokens: TokenIds) -> str:
        """On one line, as the training captions are. A blank line would end a subtitle's cue."""
        return " ".join(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False).split())

    def views(self, rows: np.ndarray) -> list[np.ndarray]:
        """A clip's visual tokens, in the parts that fill one prompt each."""
        return np.split(rows, len(rows) // self._visual_tokens)

    def log_probs(self, views: Sequence[np.ndarray], captions: Sequence[Sequence[TokenIds]]) -> Tensor:
        """The log-probability of every token of each view's captions, and of their ends, one after another."""
        forest = Forest(len(views))
        nodes = [node for root, own in enumerate(captions) for tokens in own for node in forest.add(root, tokens)]
        targets = [token for tokens in chain(*captions) for token in (*tokens, self.prompt.stop)]
        return self._head(self._read(views, forest)).log_softmax(dim=1, dtype=torch.float32)[nodes, targets]

    def start(self, views: Sequence[np.ndarray]) -> tuple[Tensor, DynamicCache]:
        """The logits that follow each view's prompt, and the cache for `step`."""
        cache = DynamicCache()
        return self._head(self._read(views, Forest(len(views)), cache)).float(), cache

    def step(self, forest: Forest, nodes: Sequence[int], cache: DynamicCache) -> Tensor:
        """The logits that follow the forest's newest nodes. The cache holds all the others."""
        return self._head(self._run(*self._inputs(forest, nodes), cache)).float()

    def _read(self, views: Sequence[np.ndarray], forest: Forest, cache: DynamicCache | None = None) -> Tensor:
        """(nodes, size): the state after each node. A root's is that after its prompt."""
        embedded, positions, visible = self._inputs(forest, range(forest.roots, len(forest)))
        length = len(self.prompt.ids)
        prompts = self.prompt.fill(self._embed, torch.from_numpy(np.stack(views))).flatten(0, 1)
        within = np.kron(np.eye(forest.roots, dtype=bool), np.tri(length, dtype=bool))
        states = self._run(
            torch.cat([prompts, embedded]),
            torch.cat([*[self.prompt.positions] * forest.roots, positions], dim=-1),
            np.vstack([np.pad(within, ((0, 0), (0, len(embedded)))), visible]),
            cache,
        )
        return torch.cat([states[length - 1 : len(prompts) : length], states[len(prompts) :]])

    def _inputs(self, forest: Forest, nodes: Sequence[int]) -> tuple[Tensor, Tensor, np.ndarray]:
        """These nodes' embeddings, their positions, which go on from the prompt's last, and what they attend to."""
        numbers = [[values[node] for node in nodes] for values in (forest.tokens, forest.depths)]
        tokens, depths = torch.tensor(numbers, dtype=torch.long, device=self.device)
        roots, others = np.hsplit(forest.visible(nodes), [forest.roots])
        visible = np.hstack([roots.repeat(len(self.prompt.ids), axis=1), others])
        return self._embed(tokens), self.prompt.positions[..., -1:] + depths, visible

    def _run(self, embedded: Tensor, positions: Tensor, visible: np.ndarray, cache: DynamicCache | None) -> Tensor:
        mask = embedded.new_zeros(visible.shape).masked_fill_(torch.from_numpy(~visible).to(self.device), -torch.inf)
        output = self.decoder(
            inputs_embeds=embedded[None],
            attention_mask=mask[None, None],
            position_ids=positions[..., None, :],
            cache=cache,
            use_cache=cache is not None,
        )
        return output.last_hidden_state[0]


def source_of(design: Pretrained, extractors: Extractors) -> tuple[Tokens, VisionLanguageModel]:
    """The feature that a generator reads, and the model whose vision tower gives it."""
    extractor: Any = extractors[design.tokens[0]]
    return extractor.settings, extractor.settings.model(extractor)


def _with_same_weights(module: nn.Module) -> nn.Module:
    return copy.deepcopy(module, {id(parameter): parameter for parameter in module.parameters()})
