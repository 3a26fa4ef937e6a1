"""Fitting a small decision tree to an agent with DAgger (Ross et al. 2011), and measuring how faithful it is."""

import numpy as np

from rlviz.agents.tree import PolicyTree
from rlviz.envs.actions import Choices
from rlviz.envs.generators import episode_seed
from rlviz.runs.store.summary import Distilled
from rlviz.training.behaviour.arena import Arena, totals
from rlviz.training.behaviour.fitting import fitted
from rlviz.training.evaluation.episodes import Choose, EvaluationEnv, Move, Player

ROUNDS, MOST_EPISODES = 4, 300
"""The agent plays first, and then a tree in each round. Each plays the same seeds, at most this many."""
CLOSE = 0.1
"""Two real actions agree within this share of their range."""
MOST_CELLS = 1_000_000
"""The examples are thinned to this many numbers, which bounds the time to fit wide observations."""


class Student:
    """Collects the observations that a tree meets, with what the agent would have done there."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._observations: list[np.ndarray] = []
        self._actions: list[np.ndarray] = []

    def learn(self, leaves: int) -> PolicyTree:
        """The tree that returned most, of those of each round. None of them has seen the arena's own seeds."""
        arena, steps = self._arena, self._arena.budget / (ROUNDS + 1)
        seeds = [episode_seed(arena.seeds[0], "tree", number) for number in range(MOST_EPISODES)]
        seeds = seeds[: len(arena.series(self._taught(None), seeds, steps))]
        scored: list[tuple[PolicyTree, np.ndarray]] = []
        for _ in range(ROUNDS):
            tree = self.fit(leaves)
            if scored and tree == scored[-1][0]:
                break
            scored.append((tree, totals(arena.series(self._taught(tree), seeds, steps))))
        shared = min(len(returns) for _, returns in scored)
        return max(reversed(scored), key=lambda pair: pair[1][:shared].mean())[0]

    def fit(self, leaves: int) -> PolicyTree:
        stride = 1 + len(self._observations) * self._observations[0].size // MOST_CELLS
        examples = (np.array(column[::stride]) for column in (self._observations, self._actions))
        return fitted(self._arena.spaces, *examples, leaves=leaves)

    def _taught(self, tree: PolicyTree | None) -> Player:
        def begin(env: EvaluationEnv, seed: int) -> Choose:
            teacher = self._arena.agent(env, seed)

            def choose(observation: np.ndarray, mask: np.ndarray) -> Move:
                action = teacher(observation, mask).action
                self._observations.append(observation)
                self._actions.append(np.ravel(action).astype(np.float64))
                return Move(action if tree is None else tree.decide(observation, mask))

            return choose

        return begin


def measured(arena: Arena, tree: PolicyTree, most_leaves: int) -> Distilled:
    """A tree's agreement with the agent in the agent's own episodes, and its returns on their seeds."""
    theirs = np.concatenate([one.actions for one in arena.own])
    moments = [moment for one in arena.own for moment in one.moments[:-1]]
    ours = np.array([np.ravel(tree.decide(moment.observation, moment.mask)) for moment in moments])
    actions = tree.actions
    margin = 0 if isinstance(actions, Choices) else 2 * CLOSE * actions.scale[1]
    played = arena.beside_own(lambda env, seed: lambda observation, mask: Move(tree.decide(observation, mask)))
    return Distilled(most_leaves, tree.root, float((np.abs(ours - theirs) <= margin).mean()), totals(played).tolist())
