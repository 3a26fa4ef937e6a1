"""How often the doctor's reading of behaviour is right: python -m benchmarks.behaviour [--agent A] [--seed S]

It trains on each task of benchmarks/blind, as it is and with each planted mistake that only a trained agent may show,
and then on sound tasks of Gymnasium's. Runs that are already in `--runs DIR` are not trained again.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import typer

import rlviz
from benchmarks.check import BLIND, tasks
from rlviz.runs.doctor.behaviour import KINDS
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.summary import Summary, read_learned

GYMNASIUM_STEPS = 10_000
GYMNASIUM = [
    *("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1", "Blackjack-v1"),
    *("FrozenLake-v1", "Taxi-v4", "LunarLander-v3", "Hopper-v5", "InvertedDoublePendulum-v5", "Reacher-v5"),
]


def studied(root: Path, env: str, mistake: str | None, **options: Any) -> tuple[set[str], set[str], Summary | None]:
    """The codes that a run's behaviour gave, those that its check gave, and the summary that it stored."""
    name = "-".join(map(str, [env.rpartition(":")[2], mistake or "sound", *options.values()]))
    if not (root / name).exists():
        rlviz.train(env=env, env_kwargs={"mistake": mistake} if mistake else {}, runs=root, name=name, **options)
    folder = RunFolder(root / name)
    state, learned = folder.state(), read_learned(folder)
    found, checked = {*(state.behaviour or {}).get("findings", ())}, {*(state.checked or ())}
    summary = Summary(learned, folder.spaces) if learned else None
    tree = summary and f"{summary.leaves} leaves agree {summary.agreement:.0%}, faithful: {summary.faithful}"
    print(f"  {name}: behaviour {sorted(found)}, check {sorted(checked)}; {tree}", flush=True)
    return found, checked, summary


def count_sound(title: str, root: Path, envs: list[str], **options: Any) -> None:
    results = [studied(root, env, None, **options) for env in envs]
    clean, trees = sum(not found for found, _, _ in results), [summary for *_, summary in results if summary]
    print(f"{title}: no finding about behaviour on {clean} of {len(envs)}")
    print(f"  {sum(one.faithful for one in trees)} of {len(trees)} trees are faithful", flush=True)


def main(
    agent: str = "dqn",
    steps: int = 15_000,
    seed: int = 0,
    folder: Path = BLIND,
    gymnasium: bool = True,
    runs: Path | None = None,
) -> None:
    options: dict[str, Any] = {"agent": agent, "steps": steps, "seed": seed}
    with TemporaryDirectory() as scratch:
        root, planted, named, by_behaviour = runs or Path(scratch), 0, 0, 0
        for env, mistakes in tasks(folder):
            for mistake, codes in mistakes.items():
                if KINDS.keys() & codes:
                    found, checked, _ = studied(root, env, mistake, **options)
                    planted += 1
                    named += bool((found | checked) & {*codes})
                    by_behaviour += bool(found & {*codes})
        print(f"Planted mistakes: {named} of {planted} named, {by_behaviour} of them from behaviour", flush=True)
        count_sound("Sound tasks", root, [env for env, _ in tasks(folder)], **options)
        if gymnasium:
            count_sound("Gymnasium's own", root, GYMNASIUM, **options | {"steps": GYMNASIUM_STEPS})


if __name__ == "__main__":
    typer.run(main)
