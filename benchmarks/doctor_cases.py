"""What the doctor is measured on: how each fault is planted, and in which environments."""

from typing import Any, NamedTuple

from benchmarks.check import tasks

LIMITS = {
    "CliffWalking-v1": {"max_episode_steps": 200},
    "Swimmer-v5": {"max_episode_steps": 100},
    "HalfCheetah-v5": {"max_episode_steps": 100, "action_bins": 2},
    "BipedalWalker-v3": {"max_episode_steps": 200, "action_bins": 3},
    "Pusher-v5": {"action_bins": 2},
}
"""Enough episodes to judge a short run by, and few enough actions to learn in one."""
CHASING = {"double": False, "target_every": 1, "n_step": 1, "td_loss": "squared", "initial_q": 0.0}
"""Q as its own target, with nothing to hold it back."""

# For each fault, two ways to plant it: the agent, the steps, and the settings over the preset.
PLANTINGS: dict[str, list[tuple[str, int, dict[str, Any]]]] = {
    "keys drifting from the encoder": [
        ("nec", 3_000, {"consolidate_every": 0, "learning_rate": 0.01}),
        ("nec", 3_000, {"consolidate_every": 0, "standardize": False, "learning_rate": 0.03}),
    ],
    "collapsed keys": [
        ("nec", 2_500, {"linear_path": False, "hidden": [4] * 6}),
        ("nec", 2_500, {"linear_path": False, "hidden": [8] * 4, "learning_rate": 0.2}),
    ],
    "a memory that evicts what it needs": [
        ("nec", 2_500, {"memory_capacity": 8}),
        ("nec", 2_500, {"memory_capacity": 20}),
    ],
    "inflated values": [
        ("dqn", 4_000, CHASING | {"gamma": 0.999, "learning_rate": 0.03, "standardize": False}),
        ("dqn", 4_000, CHASING | {"gamma": 1.0, "learning_rate": 0.01}),
    ],
    "priorities held by a few transitions": [
        ("dqn", 3_000, {"prioritization": "rank", "alpha": 1.5}),
        ("dqn", 3_000, {"prioritization": "weighted_loss", "alpha": 2.0}),
    ],
    "a policy that went deterministic too early": [
        ("pg", 5_000, {"entropy_bonus": 0.0, "learning_rate": 0.5}),
        ("pg", 5_000, {"entropy_bonus": 0.0, "learning_rate": 0.1, "baseline": "none", "steps_per_update": 64}),
    ],
    "exploding gradients": [
        ("dqn", 3_000, {"clip_method": "none", "learning_rate": 1.0, "td_loss": "squared"}),
        ("pg", 3_000, {"clip_method": "none", "learning_rate": 3.0, "optimizer": "sgd"}),
    ],
    "no reward ever seen": [
        ("dqn", 5_000, {"max_episode_steps": 5}),
        ("pg", 5_000, {"max_episode_steps": 5}),
    ],
}

HOBBLED = [("dqn", 3_000, {"learning_rate": 1e-7}), ("pg", 3_000, {"learning_rate": 1e-7}), ("dqn", 600, {})]
"""Runs that are likely to be no better than random play. Whether each is, is measured."""


class Suite(NamedTuple):
    first_seed: int
    planted: list[str]
    """The environments that faults are planted in, each with the next seed."""
    with_a_goal: list[str]
    """Those that "no reward ever seen" is planted in: only a goal can be put out of reach."""
    shipped: list[tuple[str, str, int]]
    """Runs on the shipped settings: agent, environment, steps."""
    seeds: int
    """Of each of those."""


def every_agent(*envs: str) -> list[tuple[str, str, int]]:
    return [(agent, env, steps) for agent, steps in [("nec", 8_000), ("dqn", 12_000), ("pg", 20_000)] for env in envs]


def minigrid(*tasks: str) -> list[str]:
    return [f"minigrid:MiniGrid-{task}-v0" for task in tasks]


def minatar(*games: str) -> list[str]:
    return [f"MinAtar/{game}-v1" for game in games]


FIRST_TASKS = Suite(
    first_seed=1,
    planted=["CartPole-v1", "Acrobot-v1", "rlviz/Maze-v0"],
    with_a_goal=["rlviz/Chain-v0", "Acrobot-v1", "rlviz/Maze-v0"],
    shipped=[
        ("nec", "CartPole-v1", 6_000),
        ("dqn", "CartPole-v1", 10_000),
        ("pg", "CartPole-v1", 15_000),
        ("nec", "rlviz/Chain-v0", 3_000),
        ("pg", "rlviz/Chain-v0", 12_000),
        ("nec", "Acrobot-v1", 10_000),
        ("dqn", "Acrobot-v1", 15_000),
        ("nec", "rlviz/Maze-v0", 5_000),
        ("dqn", "rlviz/Maze-v0", 20_000),
        ("pg", "rlviz/Cue-v0", 10_000),
    ],
    seeds=1,
)
CLASSICS = ["LunarLander-v3", "MountainCar-v0", "Pendulum-v1", "Taxi-v4", "CliffWalking-v1"]
GYMNASIUM = Suite(
    first_seed=100,
    planted=CLASSICS,
    with_a_goal=["MountainCar-v0", "Taxi-v4", "FrozenLake-v1", "CliffWalking-v1"],
    shipped=every_agent(*CLASSICS, "FrozenLake-v1", "Blackjack-v1"),
    seeds=2,
)
ODDMENTS = [
    "Reacher-v5",
    "Hopper-v5",
    "examples/thermostat.py:Thermostat",
    *minigrid("Empty-Random-6x6", "Dynamic-Obstacles-5x5"),
]
ASSORTED = Suite(
    first_seed=100,
    planted=ODDMENTS,
    with_a_goal=minigrid("Empty-6x6", "DoorKey-5x5", "LavaGapS7", "Dynamic-Obstacles-6x6"),
    # The card game's 13 states would fit in a planted memory, so it has no faults planted.
    shipped=every_agent(*ODDMENTS, "popgym:popgym-HigherLowerEasy-v0"),
    seeds=2,
)
ROBOTS = ["Swimmer-v5", "HalfCheetah-v5", "BipedalWalker-v3", "Pusher-v5"]
ROBOTS_AND_GAMES = Suite(
    first_seed=100,
    planted=[*ROBOTS, *minatar("Breakout")],
    with_a_goal=minatar("Freeway", "Asterix", "Seaquest", "Breakout"),
    shipped=every_agent(*ROBOTS, *minatar("Breakout", "SpaceInvaders")),
    seeds=3,
)
USERS = [env for env, _ in tasks()]
HELD_OUT = Suite(first_seed=100, planted=USERS, with_a_goal=[], shipped=every_agent(*USERS), seeds=2)
SPLITS = {"tuning": [FIRST_TASKS, GYMNASIUM, ASSORTED, ROBOTS_AND_GAMES], "report": [HELD_OUT]}
"""A suite that a rule was changed for belongs to tuning from then on."""
