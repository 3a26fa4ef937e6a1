"""How often the environment check is right: python -m benchmarks.check [FOLDER] [--steps N] [--gymnasium]

Each task in the folder, by default benchmarks/blind, is checked as it is and with each of its planted mistakes. Those
that only a trained agent shows are left to benchmarks.behaviour.
"""

import runpy
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import typer

import rlviz
from rlviz.envs.check import TITLES

USER_TASKS, BLIND = Path(__file__).parent / "user_tasks", Path(__file__).parent / "blind"
GYMNASIUM = [
    *("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1", "Blackjack-v1"),
    *("CliffWalking-v1", "CliffWalkingSlippery-v1", "FrozenLake-v1", "FrozenLake8x8-v1", "Taxi-v4"),
    *("LunarLander-v3", "LunarLanderContinuous-v3", "BipedalWalker-v3"),
]


def tasks(folder: Path = USER_TASKS) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """Each task's name, and for each value of its argument `mistake` the codes that would name that mistake."""
    for file in sorted(folder.glob("*.py")):
        defined = runpy.run_path(str(file))
        for name, one in defined.items():
            if isinstance(one, type) and issubclass(one, gym.Env) and one is not gym.Env:
                yield f"{file}:{name}", defined.get("EXPECTED") or {code: [code] for code in one.mistakes}


class Checker:
    def __init__(self, steps: int | None) -> None:
        self.steps, self.seconds = steps, list[float]()

    def __call__(self, env: str, **arguments: Any) -> tuple[set[str], set[str]]:
        """The codes that the check found, and those that it could not judge."""
        started = time.process_time()
        found = rlviz.check(env, arguments, self.steps)
        self.seconds.append(time.process_time() - started)
        codes, unjudged = found["code"].tolist(), list(found.attrs["unjudged"])
        name = " with ".join([env.rpartition(":")[2], *arguments.values()])
        print(f"  {name}: found {codes}, not judged {unjudged}, in {self.seconds[-1]:.1f} s", flush=True)
        return set(codes), set(unjudged)


def count_sound(title: str, envs: list[str], check: Checker) -> None:
    clean, judged = (sum(not one for one in column) for column in zip(*map(check, envs), strict=True))
    print(f"{title}: no finding on {clean} of {len(envs)}, and every rule judged on {judged}", flush=True)


def main(folder: Annotated[Path, typer.Argument()] = BLIND, gymnasium: bool = False, steps: int | None = None) -> None:
    check, named, left_open, missed, beside = Checker(steps), 0, [], [], 0
    for env, mistakes in tasks(folder):
        for mistake, codes in mistakes.items():
            if not TITLES.keys() & codes:
                continue
            found, unjudged = check(env, mistake=mistake)
            beside += bool(found.difference(codes))
            if found.intersection(codes):
                named += 1
            else:
                (left_open if unjudged.intersection(codes) else missed).append(mistake)
    print(
        f"Planted mistakes: {named} of {named + len(left_open) + len(missed)} named, and another code in {beside}. "
        f"Said to be not judged: {left_open}. Missed: {missed}.",
        flush=True,
    )
    count_sound("Sound tasks", [env for env, _ in tasks(folder)], check)
    print(f"The slowest check took {max(check.seconds):.1f} CPU seconds.")
    if gymnasium:
        count_sound("Gymnasium's own", GYMNASIUM, check)


if __name__ == "__main__":
    typer.run(main)
