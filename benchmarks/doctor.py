"""How often the run doctor is right: python -m benchmarks.doctor [tuning|report] [--runs DIR]

It plants each fault through the settings, and trains runs on the shipped settings. Then it reads each log back as a
watching user would have seen it, and asks the doctor every 500 steps. Runs already in DIR are not trained again.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from scipy.stats import mannwhitneyu

import rlviz
from rlviz.analysis.diagnosis import Evidence, diagnose
from rlviz.analysis.downsampling import Curve
from rlviz.store.folder import RunFolder
from rlviz.training.environments import make_environment

LOOK_EVERY = 500
RANDOM_STEPS = 5_000
SIGNIFICANCE = 0.01
LIMITS = {"CliffWalking-v1": {"max_episode_steps": 200}}
"""It has no time limit of its own."""
UNWATCHED = {"eval_every": 0, "checkpoint_every": 0}
"""Neither changes a run, the doctor reads neither, and films would take most of the time."""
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


class Split(NamedTuple):
    first_seed: int
    planted: list[str]
    """The environments that faults are planted in."""
    with_a_goal: list[str]
    """Those that "no reward ever seen" is planted in: only a goal can be put out of reach."""
    shipped: list[tuple[str, str, int, int]]
    """Runs on the shipped settings: agent, environment, steps, seeds."""


SPLITS = {
    "tuning": Split(
        1,
        ["CartPole-v1", "Acrobot-v1", "rlviz/Maze-v0"],
        ["rlviz/Chain-v0", "Acrobot-v1", "rlviz/Maze-v0"],
        [
            *((agent, "CartPole-v1", steps, 1) for agent, steps in [("nec", 6_000), ("dqn", 10_000), ("pg", 15_000)]),
            *((agent, "rlviz/Chain-v0", steps, 1) for agent, steps in [("nec", 3_000), ("pg", 12_000)]),
            ("nec", "Acrobot-v1", 10_000, 1),
            ("dqn", "Acrobot-v1", 15_000, 1),
            ("nec", "rlviz/Maze-v0", 5_000, 1),
            ("dqn", "rlviz/Maze-v0", 20_000, 1),
            ("pg", "rlviz/Cue-v0", 10_000, 1),
        ],
    ),
    "report": Split(
        100,
        ["LunarLander-v3", "MountainCar-v0", "Pendulum-v1", "Taxi-v4", "CliffWalking-v1"],
        ["MountainCar-v0", "Taxi-v4", "FrozenLake-v1", "CliffWalking-v1"],
        [
            (agent, env, steps, 2)
            for agent, steps in [("nec", 8_000), ("dqn", 12_000), ("pg", 20_000)]
            for env in [
                "LunarLander-v3",
                "MountainCar-v0",
                "Pendulum-v1",
                "Taxi-v4",
                "CliffWalking-v1",
                "FrozenLake-v1",
                "Blackjack-v1",
            ]
        ],
    ),
}
Name = StrEnum("Name", list(SPLITS))


def trained(root: Path, label: str, agent: str, env: str, steps: int, seed: int, settings: dict[str, Any]) -> RunFolder:
    name = f"{label}-{agent}-{env.rpartition('/')[2]}-{seed}".replace(" ", "-")
    if not (root / name).exists():
        settings = UNWATCHED | LIMITS.get(env, {}) | settings
        try:
            rlviz.train(agent, env, steps, seed, settings, device="cpu", runs=root, name=name)
        except rlviz.RlvizError:
            if not (root / name).exists():  # A run that failed on its way is a result.
                raise
    return RunFolder(root / name)


def watched(folder: RunFolder) -> Iterator[set[str]]:
    """The faults named at each look, from the rows logged by then. The last look is at the run's end."""
    state, spaces, rows = folder.state(), folder.spaces, defaultdict(list)
    rows["return"] = [(step, total) for _, step, total, _, _ in folder.log.episodes()]
    for _, step, name, value in folder.log.metrics():
        rows[name].append((step, value))
    points = {name: np.array(pairs, float).reshape(-1, 2) for name, pairs in rows.items()}
    settings = state.kind.settings.parse(state.settings)
    for step in [*range(LOOK_EVERY, state.step, LOOK_EVERY), state.step]:

        def curve(name: str, step: int = step) -> Curve:
            known = points.get(name, np.empty((0, 2)))
            return Curve().extended(*known[known[:, 0] <= step].T)

        error = state.error if step == state.step else ""
        limits = spaces.actions, spaces.time_limit, spaces.best_return
        evidence = Evidence(state.recipe.agent, step, settings, curve, *limits, error)
        yield {finding.fault.name for finding in diagnose(evidence).findings}


def is_healthy(folder: RunFolder) -> bool:
    """Whether it finished, and the episodes of its last quarter beat random play. The doctor has no say in this."""
    state = folder.state()
    late = [total for _, step, total, _, _ in folder.log.episodes() if step > 0.75 * state.step]
    if state.status != "finished" or not late:
        return False
    return mannwhitneyu(late, random_returns(folder), alternative="greater").pvalue < SIGNIFICANCE


def random_returns(folder: RunFolder) -> list[float]:
    rng, returns, steps = np.random.default_rng(0), [], 0
    with closing(make_environment(folder.state().recipe)) as env:
        while steps < RANDOM_STEPS:
            (_, mask), total, over = env.reset(len(returns)), 0.0, False
            while not over:
                _, mask, reward, terminated, truncated = env.step(int(rng.choice(np.flatnonzero(mask))))
                total, steps, over = total + reward, steps + 1, terminated or truncated
            returns.append(total)
    return returns


def count_found(split: Split, root: Path) -> None:
    totals: Counter[str] = Counter()
    for fault, plantings in PLANTINGS.items():
        counts: Counter[str] = Counter()
        envs = split.with_a_goal if fault == "no reward ever seen" else split.planted
        for way, (agent, steps, settings) in enumerate(plantings):
            for index, env in enumerate(envs):
                folder = trained(root, f"{fault} {way}", agent, env, steps, split.first_seed + index, settings)
                looks = list(watched(folder))
                ever = set().union(*looks)
                counts.update(runs=1, ever=fault in ever, end=fault in looks[-1], beside=bool(ever - {fault}))
                if fault not in ever:
                    print(f"  missed in {folder.name}; named: {sorted(ever) or 'nothing'}", flush=True)
        print(_found(fault, counts), flush=True)
        totals += counts
    print(_found("All planted faults", totals), flush=True)


def _found(title: str, counts: Counter[str]) -> str:
    return (
        f"{title}: named in {counts['ever']} of {counts['runs']} runs, {counts['end']} at the last look; "
        f"another fault named in {counts['beside']}"
    )


def count_alarms(split: Split, root: Path) -> None:
    counts: dict[str, Counter[str]] = {"Healthy": Counter(), "Not better than chance": Counter()}
    for agent, env, steps, seeds in split.shipped:
        for seed in range(split.first_seed, split.first_seed + seeds):
            folder = trained(root, "shipped", agent, env, steps, seed, {})
            looks, kind = list(watched(folder)), "Healthy" if is_healthy(folder) else "Not better than chance"
            alarms = Counter(fault for look in looks for fault in look)
            counts[kind].update(
                runs=1, ever=bool(alarms), end=bool(looks[-1]), looks=len(looks), alarms=sum(map(bool, looks))
            )
            print(f"  {kind}: {folder.name}", *(f"; {name} at {n} looks" for name, n in alarms.items()), flush=True)
    for kind, count in counts.items():
        print(
            f"{kind}: an alarm in {count['ever']:d} of {count['runs']} runs, {count['end']:d} at the last look; "
            f"{count['alarms']} of {count['looks']} looks"
        )


def main(split: Annotated[Name, typer.Argument()] = Name.report, runs: Path | None = None) -> None:
    with TemporaryDirectory() as scratch:
        count_found(SPLITS[split], runs or Path(scratch))
        count_alarms(SPLITS[split], runs or Path(scratch))
    print(f"{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    typer.run(main)
