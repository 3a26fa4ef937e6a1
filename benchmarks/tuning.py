"""Does a tuning beat a good rule on the test split, and does it say so when there is nothing to find?

python -m benchmarks.tuning rules [TASK]... [--agent A] [--steps N] [--trials N] [--episodes N] [--set KEY=VALUE]...
python -m benchmarks.tuning nothing [--tries N]
python -m benchmarks.tuning lottery [--tries N]

`rules` tunes an agent that starts from each task's rule. `nothing` puts made-up scores, on which no setting has any
effect, through the real search, early stopping and tests. `lottery` does whole tunings on a task of pure luck.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.rules import HELD_OUT, TEST, TUNING, env_of, rule_of
from rlviz.core.config.text import parse_pairs
from rlviz.experiments.sweep import Place, Sweep
from rlviz.experiments.sweep.plan import DEFAULTS
from rlviz.experiments.tune.conclusion import Conclusion, conclusion_of
from rlviz.experiments.tune.plan import FRESH_SEEDS, STAGES, TRIALS, make_tuning, search_of
from rlviz.experiments.tune.report import shown_columns, trial_rows
from rlviz.experiments.tune.runner import run_tuning
from rlviz.experiments.tune.search import is_poor, next_values
from rlviz.experiments.tune.space import dimensions_of
from rlviz.experiments.tune.trials import SearchTrial, best_of
from rlviz.runs.store.score import Score
from rlviz.training.evaluation.references import policies_of

LONG_RUNS = ("num_envs=16", "steps_per_update=2048", "minibatch_size=256", "eval_every=10000")
"""What docs/tune.md advises for policy gradient on a quick environment."""
STEPS = dict.fromkeys((*TUNING, *HELD_OUT), 250_000) | {"dairy": 50_000}
"""The dairy's table has only 358 rows to train on, and longer runs learn them by heart."""
LUCK: dict[str, Callable[[np.random.Generator], float]] = {
    "normal": lambda rng: rng.normal(),
    "solved or not": lambda rng: 5 * (rng.random() < 0.5) + rng.normal(0, 0.1),
    "a rare collapse": lambda rng: -20 * (rng.random() < 0.15) + rng.normal(0, 0.5),
    "heavy tails": lambda rng: rng.standard_t(2),
}
"""How much of a run's score is its luck in training."""


class Lottery(gym.Env):
    """Every action pays alike, but each draws other numbers. So two agents' returns differ, and only by luck."""

    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.day = 0
        return self.np_random.random(2, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.day += 1
        return self.np_random.random(2, np.float32), self.np_random.normal(size=3)[action], self.day == 5, False, {}


def tuned(plan: Any, root: Path) -> tuple[Conclusion, float]:
    """A whole tuning on one core, and its CPU minutes, with those of its worker."""
    before = sum(os.times()[:4])
    conclusion = conclusion_of(run_tuning(root, plan, None, Place("cpu", jobs=1)).sweep)
    assert conclusion
    return conclusion, (sum(os.times()[:4]) - before) / 60


def rules(given: argparse.Namespace, root: Path) -> None:
    for task in given.tasks or (*TUNING, *HELD_OUT):
        options = {"seed": given.seed, "steps": given.steps or STEPS[task], "test_env_kwargs": TEST}
        options |= policies_of(None, rule_of(task))
        options["fixed"] = {"record": "episodes", "checkpoint_every": 0}  # These save time, and change no result.
        options["fixed"] |= {"final_episodes": given.episodes} | parse_pairs(given.set or LONG_RUNS)
        conclusion, minutes = tuned(make_tuning(given.agent, env_of(task), None, given.trials, **options), root)
        print(f"\n{task}, {given.agent}: {minutes:.1f} CPU minutes")
        columns = shown_columns(trial_rows(conclusion.sweep, conclusion.trials))
        for row in (columns, *zip(*columns.values(), strict=True)):
            print("".join(f"{cell:>18}" for cell in row))
        print(conclusion.verdict)
        for label in conclusion.fresh:
            training, test = (conclusion.leads(label, test=test)["rule"] for test in (False, True))
            print(f"The lead of {label} over the rule: {training} in training, and {test} on the test.", flush=True)


def simulated(seed: int, luck: Callable[[np.random.Generator], float]) -> Conclusion:
    """A tuning of policy gradient in which a run's score is its luck, plus a learning curve that all runs share."""
    rng, plan = np.random.default_rng(seed), make_tuning("pg", "CartPole-v1", seed=seed)
    search, trials = search_of(plan), list[SearchTrial]()
    for number in range(1 + TRIALS):
        values = next_values(dimensions_of(search.space), trials[1:], seed) if number else search.defaults
        trial, own = SearchTrial(f"trial{number}" if number else DEFAULTS, values), luck(rng)
        while trial.outcome == "unfinished":
            trial.scores.append(len(trial.scores) + own + rng.normal(0, 0.5))
            if len(trial.scores) == STAGES:
                trial.outcome = "complete"
            elif is_poor(trial, trials):
                trial.outcome = "stopped early"
        trials.append(trial)
    winner, episodes = best_of(trials), rng.normal(0, 3, (FRESH_SEEDS, 20))
    assert winner

    def run(shared: np.ndarray) -> Any:
        score = Score((shared + luck(rng) + rng.normal(0, 0.5, len(shared))).tolist())
        return SimpleNamespace(score=score, final_scores={})

    fresh: dict[str, Any] = {label: dict(enumerate(map(run, episodes))) for label in (DEFAULTS, winner.label)}
    return Conclusion(Sweep(Path(), "", plan, Place(), 0), trials, winner, fresh, {})


def tally(name: str, conclusions: list[Conclusion]) -> None:
    gains, effects = sum(one.is_real for one in conclusions), sum(bool(one.mattered) for one in conclusions)
    silent = sum(not one.is_real and not one.mattered for one in conclusions)
    print(f"{name}: of {len(conclusions)} tries, {gains} claim a gain, {effects} name a setting, {silent} do neither.")


def nothing(given: argparse.Namespace, root: Path) -> None:
    for number, (name, luck) in enumerate(LUCK.items()):
        tally(name, [simulated(given.seed + number * given.tries + one, luck) for one in range(given.tries)])


def lottery(given: argparse.Namespace, root: Path) -> None:
    small = {"hidden": [8], "steps_per_update": 50, "epochs": 1, "learning_rate": 0.05, "record": "episodes"}
    options: dict[str, Any] = {"steps": 300, "fixed": small | {"eval_every": 50, "final_episodes": 20}}
    seeds = range(given.seed, given.seed + 10 * given.tries, 10)
    plans = (make_tuning("pg", f"{__file__}:Lottery", None, 10, seed=seed, **options) for seed in seeds)
    tally("lottery", [tuned(plan, root)[0] for plan in plans])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["rules", "nothing", "lottery"])
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--agent", default="pg")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--trials", type=int, default=TRIALS)
    parser.add_argument("--episodes", type=int, default=100, help="Episodes in each final evaluation.")
    parser.add_argument("--set", action="append", help=f"Fixed settings, in place of {' '.join(LONG_RUNS)}.")
    parser.add_argument("--tries", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=Path, help="Keep the runs in this folder.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"rules": rules, "nothing": nothing, "lottery": lottery}[given.part](given, given.runs or Path(scratch))


if __name__ == "__main__":
    main()
