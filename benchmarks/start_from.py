"""How far below its rule an agent that starts from it ever falls: python -m benchmarks.start_from [--agents pg]

Each figure is the agent's return less the rule's on the same episodes, as a share of the rule's lead over random play.
"""

import time
from contextlib import closing
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import typer

import rlviz
from benchmarks.rules import HELD_OUT, TUNING, env_of, rule_of
from rlviz.envs import Environment
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.score import RANDOM
from rlviz.training.evaluation.episodes import Stage, score_of
from rlviz.training.evaluation.references import player_of

STEPS = {"pg": 30_000, "dqn": 16_000, "nec": 12_000}
SETTINGS = {"record": "episodes", "final_episodes": 30}
"""Neither changes what is learned, or when it is evaluated."""
LEAD_EPISODES = 100


class Outcome(NamedTuple):
    imitating: float
    """The worst evaluation up to the end of the imitation."""
    afterwards: float
    final: float
    seconds: float


def lead_of(env: str, rule: str) -> float:
    with closing(Environment(env, {})) as made:
        scores = [score_of(Stage(made).series(player_of(one), range(LEAD_EPISODES))).mean for one in (rule, RANDOM)]
    return scores[0] - scores[1]


def outcome_of(agent: str, env: str, rule: str, lead: float, seed: int, steps: int) -> Outcome:
    with TemporaryDirectory() as runs:
        started = time.process_time()
        run = rlviz.train(agent, env, steps, seed, SETTINGS, device="cpu", runs=runs, start_from=rule)
        seconds, state = time.process_time() - started, RunFolder(run.path).state()
        name = state.config.start_from or ""
        periodic = state.references[name].score
        assert periodic and state.score  # noqa: PT018
        # The final evaluation, which has episodes of its own, takes the place of the last step's.
        curve = run.metrics().query(f"name == 'eval_return' and step < {steps}")
        gaps, imitating = (curve["value"] - periodic.mean) / lead, curve["step"] <= state.taught_until
        final = (state.score.mean - state.final_scores[name].mean) / lead
        return Outcome(gaps[imitating].min(), min(gaps[~imitating].min(), final), final, seconds)


def main(
    agents: str = ",".join(STEPS),
    tasks: str = ",".join(TUNING + HELD_OUT),
    seeds: str = "100,101,102,103,104",
    steps: int = 0,
) -> None:
    for task in tasks.split(","):
        env, rule = env_of(task), rule_of(task)
        lead = lead_of(env, rule)
        for agent in agents.split(","):
            runs = [outcome_of(agent, env, rule, lead, int(seed), steps or STEPS[agent]) for seed in seeds.split(",")]
            imitating, afterwards, final, seconds = np.transpose(runs)
            print(
                f"{task}, {agent}: worst while imitating {imitating.min():+.1%}, afterwards {afterwards.min():+.1%}; "
                f"{(np.minimum(imitating, afterwards) >= -0.1).sum()} of {len(runs)} never a tenth below; "
                f"final {np.median(final):+.1%} ({final.min():+.1%} to {final.max():+.1%}); {np.median(seconds):.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
