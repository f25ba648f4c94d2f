"""Captions as trees of tokens, each behind its own prompt, so that what they share is computed once."""

from collections.abc import Iterable, Sequence

import numpy as np


class Forest:
    """The first nodes are the roots, which stand for the prompts. Each later one is a token that follows its parent."""

    def __init__(self, roots: int) -> None:
        self.roots = roots
        self.tokens, self.depths, self._parents = [0] * roots, [0] * roots, list(range(roots))
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def child(self, parent: int, token: int) -> int:
        """The node that follows `parent` with this token, which is added if it is new."""
        node = self._children.setdefault((parent, token), len(self))
        if node == len(self):
            self.tokens.append(token)
            self.depths.append(self.depths[parent] + 1)
            self._parents.append(parent)
        return node

    def add(self, root: int, tokens: Iterable[int]) -> list[int]:
        """The nodes from a root along these tokens."""
        nodes = [root]
        for token in tokens:
            nodes.append(self.child(nodes[-1], token))
        return nodes

    def pad(self, count: int) -> None:
        """Add nodes that nothing follows."""
        self.tokens += [0] * count
        self.depths += [1] * count
        self._parents += [0] * count

    def path(self, node: int) -> list[int]:
        """The tokens from its root to this node."""
        tokens = []
        while node >= self.roots:
            tokens.append(self.tokens[node])
            node = self._parents[node]
        return tokens[::-1]

    def visible(self, nodes: Sequence[int]) -> np.ndarray:
        """(nodes, all nodes): each attends to itself and its ancestors."""
        table, parents = np.zeros((len(nodes), len(self)), bool), np.array(self._parents)
        rows, ancestors = np.arange(len(nodes)), np.array(nodes, int)
        for _ in range(1 + max((self.depths[node] for node in nodes), default=0)):
            table[rows, ancestors] = True
            ancestors = parents[ancestors]
        return table
