"""The tables that set the agent's latest evaluation beside those of its references, in training and on the test."""

from collections.abc import Mapping
from typing import NamedTuple

from rlviz.core.config.signals import evaluated
from rlviz.envs.reward_terms import term_label
from rlviz.figures.base import short_or_dash
from rlviz.figures.charts import ChartedRun
from rlviz.runs.store.score import Score

CAPTION = (
    "Means over the episodes of the latest evaluation. A key of info is summed over each episode, unless it is a "
    "level, such as a temperature. That is shown as its mean over the steps."
)


class Table(NamedTuple):
    title: str
    references: Mapping[str, Score]
    rows: dict[str, list[str]]
    """Text by the row's label: the agent's cell first, and then one for each reference.

    The rows are the return, the success rate, each term of the reward, and then every other key of `info`.
    """


def beside_references(run: ChartedRun) -> list[Table]:
    """The test's table if the run has a test, and then training's."""
    state, tables = run.state, []
    if test := state.test:
        others = {name: test.references[name] for name in state.references if name in test.references}
        columns = [_numbers(score) for score in (test.score, *others.values())]
        tables.append(
            Table("On the test environment", others, _rows(columns, [test.score, *others.values()], state.reward_terms))
        )
    if others := state.reference_scores:
        # Another program's run may have logged its evaluations without playing them through rlviz.
        names = [
            "return",
            "success_rate",
            *(one.removeprefix("eval/") for one in run.signals if one.startswith("eval/")),
        ]
        logged = {name: last for name in names if (last := run.curve(evaluated(name)).last) is not None}
        own = state.score or state.latest_score
        columns = [_numbers(own) if own else logged, *map(_numbers, others.values())]
        title = "On the training environment" if test else "Beside the references"
        tables.append(
            Table(title, others, _rows(columns, [*filter(None, [own]), *others.values()], state.reward_terms))
        )
    return tables


def _numbers(score: Score) -> dict[str, float]:
    means = {f"mean of {name}": score.per_step(name) for name in score.info if score.steps}
    return {"return": score.mean} | score.info | means


def _rows(columns: list[dict[str, float]], scores: list[Score], terms: Mapping[str, float]) -> dict[str, list[str]]:
    rows = {"return": ("return", 1.0), "success": ("success_rate", 1.0)}
    rows |= {term_label(key, factor): (f"info/{key}", factor) for key, factor in terms.items()}
    shown = {name for name, _ in rows.values()} | {"info/is_success"}
    levels = {f"info/{key}" for score in scores for key in score.levels}
    sums = (name for column in columns for name in column if name.startswith("info/") and not name.endswith("/last"))
    names = (f"mean of {name}" if name in levels else name for name in sums if name not in shown)
    rows |= {name: (name, 1.0) for name in names}

    def cell(label: str, number: float | None) -> str:
        return f"{number:.0%}" if label == "success" and number is not None else short_or_dash(number)

    return {
        label: [cell(label, factor * column[name] + 0.0 if name in column else None) for column in columns]
        for label, (name, factor) in rows.items()
        if any(name in column for column in columns)
    }
