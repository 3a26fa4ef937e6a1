"""How often the environment check is right: python -m benchmarks.check [FOLDER]

Each task in the folder, by default benchmarks/user_tasks, is checked as it is and with each of its planted mistakes.
"""

import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import rlviz

USER_TASKS = Path(__file__).parent / "user_tasks"
GYMNASIUM = [
    *("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1", "Blackjack-v1"),
    *("CliffWalking-v1", "CliffWalkingSlippery-v1", "FrozenLake-v1", "FrozenLake8x8-v1", "Taxi-v4"),
    *("LunarLander-v3", "LunarLanderContinuous-v3", "BipedalWalker-v3"),
]


def tasks(folder: Path = USER_TASKS) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each one's name, and the codes of its mistakes."""
    for file in sorted(folder.glob("*.py")):
        yield from (
            (f"{file}:{name}", one.mistakes)
            for name, one in runpy.run_path(str(file)).items()
            if hasattr(one, "mistakes")
        )


def codes(env: str, **arguments: Any) -> list[str]:
    return rlviz.check(env, arguments)["code"].tolist()


def count_sound(title: str, envs: list[str]) -> None:
    found = {env: codes(env) for env in envs}
    for env in filter(found.get, envs):
        print(f"  {env}: {found[env]}", flush=True)
    print(f"{title}: no finding on {sum(not one for one in found.values())} of {len(envs)}", flush=True)


def main(folder: Annotated[Path, typer.Argument()] = USER_TASKS, gymnasium: bool = True) -> None:
    named = beside = planted = 0
    for env, mistakes in tasks(folder):
        for mistake in mistakes:
            found = codes(env, mistake=mistake)
            named, beside, planted = named + (mistake in found), beside + bool({*found} - {mistake}), planted + 1
            if found != [mistake]:
                print(f"  {env.rpartition(':')[2]} with {mistake}: {found}", flush=True)
    print(f"Planted mistakes: {named} of {planted} named, and another code in {beside}", flush=True)
    count_sound("Sound tasks", [env for env, _ in tasks(folder)])
    if gymnasium:
        count_sound("Gymnasium's own", GYMNASIUM)


if __name__ == "__main__":
    typer.run(main)
