"""The settings of the agents that learn action values from a replay buffer."""

from typing import Annotated

from rlviz.core.config.footprint import ROW_BYTES, Part, Sizes, table_part
from rlviz.core.config.settings import AUTO, MOST_STEPS, Auto, Param, Settings


class ValueSettings(Settings):
    """What NEC and DQN share: a replay buffer, n-step returns and ε-greedy exploration."""

    replay_capacity: Annotated[int, Param("Transitions that the replay buffer holds.", 1, 10**10)] = 100_000
    batch_size: Annotated[int, Param("Transitions in each update's minibatch.", 1, 65_536, live=True)] = 32
    cut_on_explore: Annotated[
        bool, Param("End an n-step return early at a non-greedy action, and bootstrap there.", live=True, before=False)
    ] = True
    train_every: Annotated[int, Param("Environment steps between updates.", 1, MOST_STEPS, live=True)] = 4
    warmup: Annotated[int, Param("Steps before the first update.", 0, MOST_STEPS, live=True)] = 500
    n_step: Annotated[
        int, Param("The n of n-step returns: rewards summed before bootstrapping.", 1, 10_000, live=True)
    ] = 1
    epsilon: Annotated[
        float | Auto,
        Param(
            "ε, the chance of a random action; auto lowers it from 1 to epsilon_final.", 0, 1, live=True, slider=(0, 1)
        ),
    ] = "auto"
    epsilon_final: Annotated[float, Param("The final value of ε when epsilon is auto.", 0, 1, live=True)] = 0.05
    epsilon_steps: Annotated[
        int, Param("Steps over which ε falls from 1 to epsilon_final.", 0, MOST_STEPS, live=True)
    ] = 5_000
    explore_hold: Annotated[
        int,
        Param(
            "The most steps for which a random action is repeated (εz-greedy). Repeating stops once two different "
            "rewards have been seen.",
            1,
            10**5,
            live=True,
            before=1,
        ),
    ] = 1
    normalize_values: Annotated[
        bool, Param("Divide values by their typical size for learning. Q is still shown unscaled.", before=False)
    ] = True

    def epsilon_at(self, step: int) -> float:
        return ramp(1.0, self.epsilon_final, step, self.epsilon_steps) if self.epsilon == "auto" else self.epsilon

    def scheduled(self, step: int) -> dict[str, float]:
        """While a part of the schedule is still auto, the environment is unknown, and so is ε."""
        return {} if AUTO in (self.epsilon_final, self.epsilon_steps) else {"epsilon": self.epsilon_at(step)}

    def footprint(self, sizes: Sizes) -> list[Part]:
        return [*super().footprint(sizes), table_part(self.replay_capacity, ROW_BYTES + sizes.actions, sizes)]


def ramp(start: float, end: float, step: int, steps: int) -> float:
    """A linear schedule from `start` at step 0 to `end` at `steps`, and constant after that."""
    return end if step >= steps else start + (end - start) * step / steps
