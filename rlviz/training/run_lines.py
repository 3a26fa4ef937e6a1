"""What a run records about the lines of the user's `step()`, from the steps of its final evaluation."""

import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

import numpy as np

from rlviz.core.wording import about, listed
from rlviz.envs.source import source_digest
from rlviz.envs.step_lines import StepTracer
from rlviz.runs.store.folder import RunFolder
from rlviz.training.evaluation.episodes import Choose, EvaluationEnv, Move, Player

DOMINATES = 0.5
FEWEST_SECONDS = 1e-4
"""A quicker step is not worth a remark, whatever its share."""


@contextmanager
def traced(folder: RunFolder, env: EvaluationEnv, agent: Player, step_seconds: float | None) -> Iterator[Player]:
    """Yield a player that acts as `agent` does. Its steps on `env` are traced, and stored when the block ends.

    `step_seconds` is None if the environment has not been timed.
    """
    tracer, moves = StepTracer(), list[Move]()

    def watched(played: EvaluationEnv, seed: int) -> Choose:
        choose = agent(played, seed)

        def noted(observation: np.ndarray, mask: np.ndarray) -> Move:
            moves[:] = [choose(observation, mask)]
            return moves[0]

        return noted if played is env else choose

    linecache.checkcache()
    with tracer.following(env, when=lambda: bool(moves and moves.pop())):
        yield watched
    run = folder.state()
    lines = {key: value for key, value in run.step_lines.items() if key == "random"}
    # If the file was edited while the run trained, its line numbers are no longer those of the code that ran.
    if (slowest := tracer.slowest()) and source_digest(run.config.env) in (None, *run.env_digests[-1:]):
        lines["agent"] = tracer.unrun()
        step_seconds = step_seconds or tracer.step_seconds
        if step_seconds >= FEWEST_SECONDS and (share := _share_of_time(folder, step_seconds)) > DOMINATES:
            named = [f"{one['place']} takes {one['share']:.0%} ({one['code']})" for one in slowest[:3]]
            lines["slow"] = (
                f"About {share:.0%} of the training time went to the environment, at {about(step_seconds * 1e3)} ms a "
                f"step. Within step(), {listed(named)}. Making that quicker would shorten the run most."
            )
    folder.log.update({"step_lines": lines})


def _share_of_time(folder: RunFolder, step_seconds: float) -> float:
    if shares := [value for _, value in folder.log.signal("time_environment") if value is not None]:
        return fmean(shares)
    # Another program's loop is not timed. Its copies may step at once, so this is the least that they can have taken.
    run = folder.state()
    rounds = (run.step - run.first_step) / run.settings.get("n_envs", 1)
    return min(1.0, step_seconds * rounds / max(run.seconds, 1e-9))
