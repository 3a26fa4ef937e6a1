"""ε-greedy exploration, in which a random action may be repeated for several steps (εz-greedy, Dabney et al. 2021).

Repeating ("holding") an action helps to find a distant goal, but after that it only spoils episodes. So holding stops
for good once the agent has seen two different rewards.
"""

from functools import cache

import numpy as np

from rlviz.core.tree import Tree


class Explorer:
    """Explores in each head of each environment independently, so an action is often random in only some dimensions."""

    def __init__(self, envs: int, rng: np.random.Generator, heads: int = 1) -> None:
        self._rng, self._heads = rng, heads
        self._held, self._steps_left = [0] * envs * heads, [0] * envs * heads
        self._rewards: list[float] = []
        """The first two distinct rewards that were seen."""

    def choose(self, q: np.ndarray, masks: np.ndarray, epsilon: float, longest_hold: int = 1) -> np.ndarray:
        """Make each row's choice: a random allowed one in a share ε of the steps, and otherwise the best.

        There is a row for each head of each environment in turn. A random choice is held for up to `longest_hold`
        steps. Ties for the best choice are broken at random.
        """
        longest_hold = longest_hold if len(self._rewards) < 2 else 1
        rng, (chances, mean_hold) = self._rng, _zipf(longest_hold)
        begin = epsilon / (mean_hold - epsilon * (mean_hold - 1))
        allowed = np.where(masks, q, -np.inf)
        actions = allowed.argmax(1).tolist()
        for row, scores in enumerate(allowed.tolist()):
            if self._steps_left[row] and masks[row, self._held[row]] and epsilon:
                self._steps_left[row] -= 1
                actions[row] = self._held[row]
            elif rng.random() < begin:
                actions[row] = self._held[row] = _any_of(masks[row], rng)
                self._steps_left[row] = int(chances.searchsorted(rng.random())) if longest_hold > 1 else 0
            else:
                best, self._steps_left[row] = scores[actions[row]], 0
                if scores.count(best) > 1:
                    actions[row] = _any_of(allowed[row] == best, rng)
        return np.array(actions)

    def observe(self, env: int, reward: float, *, over: bool) -> None:
        if len(self._rewards) < 2 and reward not in self._rewards:
            self._rewards.append(reward)
        if over:
            self.let_go(env)

    def let_go(self, env: int) -> None:
        """Stop holding this environment's random action."""
        self._steps_left[env * self._heads : (env + 1) * self._heads] = [0] * self._heads

    def state(self) -> Tree:
        return {"held": list(self._held), "steps_left": list(self._steps_left), "rewards": list(self._rewards)}

    def load(self, state: Tree) -> None:
        self._held, self._steps_left = list(state["held"]), list(state["steps_left"])
        self._rewards = list(state["rewards"])


@cache
def _zipf(longest: int) -> tuple[np.ndarray, float]:
    """The CDF and the mean of a hold's length n, from 1 to `longest` steps, where P(n) is proportional to 1 / n²."""
    lengths = np.arange(1.0, longest + 1)
    chances = lengths**-2 / (lengths**-2).sum()
    return chances.cumsum(), float(chances @ lengths)


def _any_of(among: np.ndarray, rng: np.random.Generator) -> int:
    candidates = among.nonzero()[0]
    return int(candidates[rng.integers(len(candidates))])
