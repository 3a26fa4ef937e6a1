"""A policy as a decision tree over the user's features: playing it, and writing it out as rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from rlviz.envs import Spaces
from rlviz.envs.actions import Choices, Reals

INDENT = "    "
FALLBACKS = 2
"""Where a mask may bar a leaf's action, the rules also name up to this many that it takes instead."""


@dataclass(frozen=True)
class Leaf:
    scores: tuple[float, ...]
    """Scores as an agent gives them: the share of the examples that took each choice, or the scaled real action."""


@dataclass(frozen=True)
class Question:
    """A test of one feature, or of the difference between two, such as a temperature and its target."""

    feature: int
    less: int | None = None
    test: Literal["≤", "is"] = "≤"
    value: float = 0.0

    def subject(self, observations: np.ndarray) -> Any:
        """The number that is tested, for one observation or for many."""
        own = observations[..., self.feature].astype(np.float64)
        return own if self.less is None else own - observations[..., self.less]

    def holds(self, observations: np.ndarray) -> Any:
        subject = self.subject(observations)
        return subject == self.value if self.test == "is" else subject <= self.value

    def name(self, names: Sequence[str]) -> str:
        return names[self.feature] + ("" if self.less is None else f" − {names[self.less]}")

    def text(self, names: Sequence[str]) -> str:
        return f"{self.name(names)} {self.test} {self.value + 0.0:,.15g}"


@dataclass(frozen=True)
class Split:
    question: Question
    yes: "Leaf | Split"
    no: "Leaf | Split"


Node = Leaf | Split


def tree_actions(spaces: Spaces) -> Choices | Reals:
    """The action space of a tree. It gives real numbers for a `Box`, even where its agent chose among bins."""
    actions = spaces.action_space
    if isinstance(actions, Reals) or actions.is_whole or spaces.masked:
        return actions
    low, high = (tuple(ends.tolist()) for ends in actions.bounds)
    return Reals(actions.names, actions.shape, actions.dtype, low, high)


@dataclass(frozen=True)
class PolicyTree:
    spaces: Spaces = field(compare=False)
    root: Node

    @cached_property
    def actions(self) -> Choices | Reals:
        return tree_actions(self.spaces)

    @property
    def leaves(self) -> int:
        def count(node: Node) -> int:
            return 1 if isinstance(node, Leaf) else count(node.yes) + count(node.no)

        return count(self.root)

    def decide(self, observation: np.ndarray, mask: np.ndarray) -> Any:
        """The action for an encoded observation, as the environment's `step` takes it."""
        node = self.root
        while isinstance(node, Split):
            node = node.yes if node.question.holds(observation) else node.no
        return self.actions.decode(self.actions.best(np.array(node.scores), mask))

    def rules(self) -> str:
        """The tree as nested "if" and "else", with the features' and the actions' own names."""
        if isinstance(self.root, Leaf):
            return f"always: {self._label(self.root)}"
        return "\n".join(self._lines(self.root, "", "if"))

    def simplified(self) -> "PolicyTree":
        """The same policy, without the splits that lead to the same action either way."""

        def merged(node: Node) -> Node:
            if isinstance(node, Leaf):
                return node
            yes, no = merged(node.yes), merged(node.no)
            is_idle = isinstance(yes, Leaf) and isinstance(no, Leaf) and self._label(yes) == self._label(no)
            return yes if is_idle else replace(node, yes=yes, no=no)

        return PolicyTree(self.spaces, merged(self.root))

    def _lines(self, node: Split, indent: str, word: str) -> Iterator[str]:
        yield from self._branch(f"{word} {node.question.text(self.spaces.feature_names)}", node.yes, indent)
        if isinstance(node.no, Split):
            yield from self._lines(node.no, indent, "else if")
        else:
            yield from self._branch("else", node.no, indent)

    def _branch(self, condition: str, node: Node, indent: str) -> Iterator[str]:
        if isinstance(node, Leaf):
            yield f"{indent}{condition}: {self._label(node)}"
        else:
            yield f"{indent}{condition}:"
            yield from self._lines(node, indent + INDENT, "if")

    def _label(self, leaf: Leaf) -> str:
        scores, actions = np.array(leaf.scores), self.actions
        if self.spaces.masked and isinstance(actions, Choices) and not actions.encoded_shape:
            ranked = [one for one in np.argsort(-scores, kind="stable")[: 1 + FALLBACKS] if scores[one] > 0]
            return ", or if that is barred, ".join(map(actions.label, ranked))
        return actions.label(actions.best(scores, np.ones(actions.size, bool)))
