"""What a run's agent has learned, as sentences and decision trees: the file that keeps it, and its wording."""

from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from rlviz.agents.tree import Node, PolicyTree
from rlviz.core.errors import RlvizError
from rlviz.core.wording import about, counted
from rlviz.envs import Spaces
from rlviz.envs.actions import Choices
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.score import QUOTABLE_EPISODES
from rlviz.runs.store.state import RunState
from rlviz.runs.store.treefile import DamagedFileError, read_tree, write_tree

LEAVES, MOST_LEAVES = 8, 256
AGREES, LOSES = 0.8, 0.1
"""A faithful tree agrees with the agent this often, and loses at most this share of its gain over random play."""
NO_TREE = "A decision tree needs features, and this agent sees pictures."


@dataclass(frozen=True)
class Distilled:
    """A tree that was allowed `most_leaves`, and how it did in episodes that it was not fitted on."""

    most_leaves: int
    root: Node
    agreement: float
    returns: list[float]


@dataclass(frozen=True)
class Learned:
    """The agent of `step`. Its returns, random play's and the trees' are on the same seeds, as far as each goes."""

    step: int
    sentences: list[str]
    trees: list[Distilled]
    returns: list[float]
    random_returns: list[float]

    @property
    def is_ample(self) -> bool:
        """Whether it rests on enough episodes to quote. A short run cannot afford them."""
        return len(self.returns) >= QUOTABLE_EPISODES


_JSON = TypeAdapter(Learned)


def write_learned(folder: RunFolder, learned: Learned) -> None:
    write_tree(folder.summary_path, _JSON.dump_python(learned, mode="json"))


def read_learned(folder: RunFolder) -> Learned | None:
    try:
        return _JSON.validate_python(read_tree(folder.summary_path))
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise DamagedFileError(folder.summary_path, "it does not hold a summary") from error


def why_none(state: RunState) -> str:
    """Why a run has stored no summary."""
    if state.score and state.behaviour and state.behaviour["unjudged"]:
        return f"The run has no summary of its agent, since {state.behaviour['unjudged']}."
    return 'A run summarizes its agent after its final evaluation, if record is "full". This one has not done that.'


class Summary:
    """A run's policy as a small decision tree, with a few sentences on what the agent does. Print it to read it."""

    def __init__(self, learned: Learned, spaces: Spaces, leaves: int = LEAVES) -> None:
        """It takes the largest of the trees that were allowed at most `leaves`."""
        if not learned.trees:
            raise RlvizError(NO_TREE)
        fitting = (one for one in learned.trees if one.most_leaves <= leaves)
        self._distilled = max(fitting, key=lambda one: one.most_leaves)
        self._learned, self._tree = learned, PolicyTree(spaces, self._distilled.root)

    def __repr__(self) -> str:
        return self.text

    @property
    def text(self) -> str:
        """The `verdict`, the `rules` and the `sentences`."""
        return "\n\n".join([self.verdict, self.rules, "\n".join(self.sentences)])

    @property
    def rules(self) -> str:
        """The tree as nested "if" and "else", in the features' own names and units."""
        return self._tree.rules()

    @property
    def sentences(self) -> list[str]:
        """How the agent's episodes end, where it drives the features, and which actions it uses."""
        return list(self._learned.sentences)

    @property
    def leaves(self) -> int:
        return self._tree.leaves

    @property
    def agreement(self) -> float:
        """The share of the agent's steps on which the tree takes the same action, averaged over its dimensions.

        Real numbers agree within a tenth of their range.
        """
        return self._distilled.agreement

    @property
    def returns(self) -> np.ndarray:
        """The tree's returns when it plays by itself."""
        return np.array(self._distilled.returns)

    @property
    def agent_returns(self) -> np.ndarray:
        """The agent's returns on the same episodes."""
        return np.array(self._learned.returns[: len(self.returns)])

    @property
    def faithful(self) -> bool:
        """Whether the tree both acts like the agent and scores about as well."""
        return self.agreement >= AGREES and self._scores_as_well

    @property
    def verdict(self) -> str:
        """How far the tree can be trusted, with the figures."""
        actions, most = self._tree.actions, self._distilled.most_leaves
        terms = ["to within a tenth of its range"] * (not isinstance(actions, Choices))
        terms += ["counting each dimension by itself"] * (len(actions.names) > 1)
        figures = (
            f"This tree of {self.leaves:,} {'leaf' if self.leaves == 1 else 'leaves'} takes the agent's action in "
            f"{', '.join([f'{self.agreement:.0%} of the steps', *terms])}. Played by itself it returns "
            f"{about(self.returns.mean())}, and the agent {about(self.agent_returns.mean())}, on the same "
            f"{counted(len(self.returns), 'episode')}."
        )
        if self.faithful:
            return figures
        doubt = f"No faithful tree of up to {most:,} leaves was found"
        if self._scores_as_well:
            return f"{doubt}: this one scores as well as the agent, but often acts differently. {figures}"
        return f"{doubt}: the agent scores more than this one, so it knows something that these rules miss. {figures}"

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The tree's action for one of the environment's observations, as its `step` takes it."""
        spaces = self._tree.spaces
        return self._tree.decide(spaces.encode(observation), spaces.encode_mask(mask))

    @property
    def _scores_as_well(self) -> bool:
        own, random = self._learned.returns, self._learned.random_returns
        # An agent that has learned nothing has no gain, so the noise of random play sets the scale.
        gain = max(fmean(own) - fmean(random), pstdev(random))
        return bool(self.agent_returns.mean() - self.returns.mean() <= LOSES * gain)
