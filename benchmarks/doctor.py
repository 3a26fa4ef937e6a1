"""How often the run doctor is right: python -m benchmarks.doctor [tuning|report] [--runs DIR]

It needs the packages in benchmarks/requirements.txt.

It plants each fault through the settings, and trains runs on the shipped settings. Then it reads each log back as a
watching user would have seen it, and asks the doctor every 500 steps. Runs already in DIR are not trained again.
"""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from enum import StrEnum
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import typer
from scipy.stats import binomtest, mannwhitneyu

import rlviz
from benchmarks.doctor_cases import LIMITS, PLANTINGS, SPLITS, Suite
from rlviz.agents.registry import agent_spec
from rlviz.analysis.downsampling import Curve
from rlviz.doctor import Evidence, diagnose
from rlviz.store.folder import RunFolder
from rlviz.training.environments import make_environment

LOOK_EVERY = 500
RANDOM_STEPS = 5_000
SIGNIFICANCE = 0.01
UNWATCHED = {"eval_every": 0, "checkpoint_every": 0}
"""Neither changes a run, the doctor reads neither, and videos would take most of the time."""
Name = StrEnum("Name", list(SPLITS))


def trained(root: Path, label: str, agent: str, env: str, steps: int, seed: int, settings: dict[str, Any]) -> RunFolder:
    name = f"{label}-{agent}-{re.split('[/:]', env)[-1]}-{seed}".replace(" ", "-")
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
    settings = agent_spec(state.config.agent).settings.parse(state.settings)
    for step in [*range(LOOK_EVERY, state.step, LOOK_EVERY), state.step]:

        def curve(name: str, step: int = step) -> Curve:
            known = points.get(name, np.empty((0, 2)))
            return Curve().extended(*known[known[:, 0] <= step].T)

        error = state.error if step == state.step else ""
        limits = spaces.actions, spaces.time_limit, spaces.best_return
        evidence = Evidence(
            state.description, step, settings.model_dump() | settings.scheduled(step), curve, *limits, error
        )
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
    with closing(make_environment(folder.state().config)) as env:
        while steps < RANDOM_STEPS:
            (_, mask), total, over = env.reset(len(returns)), 0.0, False
            while not over:
                _, mask, reward, terminated, truncated = env.step(int(rng.choice(np.flatnonzero(mask))))
                total, steps, over = total + reward, steps + 1, terminated or truncated
            returns.append(total)
    return returns


def planted_runs(fault: str, suites: list[Suite], root: Path) -> Iterator[RunFolder]:
    for suite, (way, (agent, steps, settings)) in product(suites, enumerate(PLANTINGS[fault])):
        envs = suite.with_a_goal if fault == "no reward ever seen" else suite.planted
        for seed, env in enumerate(envs, suite.first_seed):
            yield trained(root, f"{fault} {way}", agent, env, steps, seed, settings)


def shipped_runs(suites: list[Suite], root: Path) -> Iterator[RunFolder]:
    for suite in suites:
        for offset, (agent, env, steps) in product(range(suite.seeds), suite.shipped):
            yield trained(root, "shipped", agent, env, steps, suite.first_seed + offset, {})


def count_found(suites: list[Suite], root: Path) -> None:
    totals: Counter[str] = Counter()
    for fault in PLANTINGS:
        counts: Counter[str] = Counter()
        for folder in planted_runs(fault, suites, root):
            looks = list(watched(folder))
            ever = set().union(*looks)
            counts.update(runs=1, ever=fault in ever, end=fault in looks[-1], beside=bool(ever - {fault}))
            if fault not in ever:
                print(f"  missed in {folder.name}; named: {sorted(ever) or 'nothing'}", flush=True)
        print(_found(fault, counts), flush=True)
        totals += counts
    print(_found("All planted faults", totals), flush=True)


def count_alarms(suites: list[Suite], root: Path) -> None:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for folder in shipped_runs(suites, root):
        looks, kind = list(watched(folder)), "Healthy" if is_healthy(folder) else "Not better than chance"
        alarms = Counter(fault for look in looks for fault in look)
        counts[kind].update(
            runs=1, ever=bool(alarms), end=bool(looks[-1]), looks=len(looks), alarms=sum(map(bool, looks))
        )
        print(f"  {kind}: {folder.name}", *(f"; {name} at {n} looks" for name, n in alarms.items()), flush=True)
    for kind, count in counts.items():
        print(f"{kind}: an alarm in {_rate(count)}; {count['alarms']} of {count['looks']} looks")


def _found(title: str, counts: Counter[str]) -> str:
    return f"{title}: named in {_rate(counts)}; another fault named in {counts['beside']:d}"


def _rate(counts: Counter[str]) -> str:
    ever, runs = int(counts["ever"]), counts["runs"]
    low, high = binomtest(ever, runs).proportion_ci()
    return f"{ever} of {runs} runs (95% interval {low:.0%} to {high:.0%}), {counts['end']:d} at the last look"


def main(split: Annotated[Name, typer.Argument()] = Name.report, runs: Path | None = None) -> None:
    with TemporaryDirectory() as scratch:
        count_found(SPLITS[split], runs or Path(scratch))
        count_alarms(SPLITS[split], runs or Path(scratch))
    print(f"{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    typer.run(main)
