"""What a finished tuning found: whether its winner beats the defaults on fresh seeds, and how both do on the test."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from rlviz.agents.registry import make_config
from rlviz.core.config.text import as_typed
from rlviz.core.errors import RlvizError
from rlviz.core.wording import counted, listed
from rlviz.experiments.sweep.plan import DEFAULTS
from rlviz.experiments.sweep.record import News, Sweep
from rlviz.experiments.tune.effects import settings_that_mattered
from rlviz.experiments.tune.plan import fresh_trials, search_of
from rlviz.experiments.tune.space import dimensions_of
from rlviz.experiments.tune.trials import SearchTrial, best_of, read_trials
from rlviz.runs.doctor.leads import signed
from rlviz.runs.doctor.samples import Sample, critical_t, differences
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.score import RANDOM, Score
from rlviz.runs.store.state import RunState

FALSE_GAINS = 0.025
"""The chance of calling a gain real when there is none. Intervals leave this much out on each side."""
FEWEST_SEEDS = 5
"""With fewer seeds, one side is too often ahead on all of them by luck."""


class SeedLead(NamedTuple):
    """How much more one policy returns than another, as the mean over seeds with a 95% interval."""

    mean: float
    margin: float
    seeds: int

    @classmethod
    def of(cls, pairs: Sequence[tuple[Score, Score]]) -> "SeedLead":
        """There is a pair of scores for each seed, on the same episodes. This is a paired t-test over the seeds."""
        gaps = [differences(own.returns, other.returns).mean for own, other in pairs]
        sample, seeds = Sample.of(gaps), len(gaps)
        if seeds < FEWEST_SEEDS:
            return cls(sample.mean, math.inf, seeds)
        return cls(sample.mean, critical_t(FALSE_GAINS, seeds - 1) * sample.deviation / math.sqrt(seeds), seeds)

    @property
    def sign(self) -> int:
        """1 if the lead is clear, -1 if it is clearly negative, and otherwise 0."""
        return (self.mean > self.margin) - (self.mean < -self.margin)

    def __str__(self) -> str:
        interval = f" (95% interval {signed(self.mean - self.margin)} to {signed(self.mean + self.margin)})"
        return signed(self.mean) + interval * math.isfinite(self.margin)


Runs = Mapping[int, RunState]
"""Finished runs by their seed."""


@dataclass(frozen=True)
class Conclusion:
    sweep: Sweep
    trials: list[SearchTrial]
    winner: SearchTrial
    """The search's best trial, which may be the defaults."""
    fresh: dict[str, Runs]
    """The runs on fresh seeds of the defaults and of the winner, by label."""
    failures: dict[str, str]
    """Why each of the other runs on fresh seeds failed, by its name."""

    @cached_property
    def gain(self) -> SeedLead | None:
        """The winner's lead over the defaults on the training environment. This alone decides between them."""
        return self._lead_over_defaults(test=False)

    @property
    def is_real(self) -> bool:
        return self.gain is not None and self.gain.sign > 0

    @property
    def chosen(self) -> SearchTrial:
        return self.winner if self.is_real else self.trials[0]

    @property
    def settings(self) -> dict[str, Any]:
        """What the tuning changed. It is empty unless the gain is real."""
        return self._changed(self.chosen)

    @property
    def runs(self) -> list[str]:
        """The names of the runs with the chosen settings on fresh seeds."""
        trials = fresh_trials(search_of(self.sweep.plan), self.chosen.label, self.chosen.values)
        return [self.sweep.run_name(trial) for trial in trials if trial.seed in self.fresh[self.chosen.label]]

    @cached_property
    def mattered(self) -> list[str] | None:
        return settings_that_mattered(dimensions_of(search_of(self.sweep.plan).space), self.trials[1:])

    def leads(self, label: str, *, test: bool) -> dict[str, SeedLead]:
        """The lead of the defaults or the winner over each of the user's references."""
        pairs: dict[str, list[tuple[Score, Score]]] = {}
        for state in self.fresh[label].values():
            own, others = _scores(state, test=test)
            for name in others:
                pairs.setdefault(name, []).extend([(own, others[name])] if own else [])
        return {name: SeedLead.of(found) for name, found in pairs.items() if name != RANDOM and found}

    @property
    def verdict(self) -> str:
        """A paragraph each on the gain, the references, the test environment and the settings that mattered."""
        failed = [f"{name} is left out. {cause}" for name, cause in self.failures.items()]
        paragraphs = [self._about_gain(), self._standing(test=False), self._standing(test=True), self._about_effects()]
        return "\n".join(filter(None, [*paragraphs, *failed]))

    def _changed(self, trial: SearchTrial) -> dict[str, Any]:
        defaults = search_of(self.sweep.plan).defaults
        return {name: value for name, value in trial.values.items() if value != defaults[name]}

    def _lead_over_defaults(self, *, test: bool) -> SeedLead | None:
        own, usual = self.fresh[self.winner.label], self.fresh[DEFAULTS]
        scores = [
            (_scores(own[seed], test=test)[0], _scores(usual[seed], test=test)[0]) for seed in own if seed in usual
        ]
        pairs = [(one, other) for one, other in scores if one and other]
        return SeedLead.of(pairs) if pairs and self.winner.label != DEFAULTS else None

    @property
    def _defaults(self) -> str:
        """What the settings that the tuning set out from are called."""
        base = self.sweep.plan.base
        usual = make_config(base.agent, base.env, preset=base.preset, start_from=base.start_from).settings
        own = any(usual[name] != value for name, value in search_of(self.sweep.plan).defaults.items())
        return "your own settings" if own else "the defaults"

    def _about_gain(self) -> str:
        gain, defaults = self.gain, self._defaults
        values = listed([f"{name}={as_typed(value)}" for name, value in self._changed(self.winner).items()] or [""], 20)
        if self.winner.label == DEFAULTS or not values:
            trials = counted(len(self.trials) - 1, "trial")
            return (
                f"Tuning found nothing that is better, so keep {defaults}. They did at least as well as its {trials}."
            )
        if not gain:
            return f"Tuning cannot say whether {values} beat {defaults}, since both finished on no fresh seed."
        measured = f"{gain} over {defaults}, on {counted(gain.seeds, 'fresh seed')}"
        if self.is_real:
            return f"Tuning found a real gain. With {values}, the return changes by {measured}."
        best = f"Its best trial, with {values}, changes the return by {measured}."
        if gain.seeds < FEWEST_SEEDS:
            return f"Tuning has too few fresh seeds to tell whether it gained, which takes {FEWEST_SEEDS}. {best}"
        more = " More fresh seeds could show a small gain." * (gain.mean > 0)
        return f"Tuning found nothing that is clearly better, so keep {defaults}. {best}{more}"

    def _standing(self, *, test: bool) -> str:
        leads = self.leads(self.chosen.label, test=test)
        if test and self.is_real and (gain := self._lead_over_defaults(test=True)):
            leads |= {self._defaults: gain}
        places = {1: "ahead of {}", -1: "behind {}", 0: "not clearly ahead of or behind {}"}
        clauses = [f"{places[lead.sign].format(name)}, with a lead of {lead}" for name, lead in leads.items()]
        where = "test environment, which chose nothing," if test else "training environment,"
        who = "the tuned settings" if self.is_real else self._defaults
        return f"On the {where} {who} are {', and '.join(clauses)}." if clauses else ""

    def _about_effects(self) -> str:
        names = list(search_of(self.sweep.plan).space)
        if self.mattered is None:
            return "There were too few trials to tell which settings mattered."
        if not self.mattered:
            return f"The trials show no clear effect of any one setting that was tried: {listed(names, 20)}."
        others = [name for name in names if name not in self.mattered]
        rest = f", but no clear effect of {', '.join(others)}" * bool(others)
        return f"The trials show that {listed(self.mattered, 20)} mattered{rest}."


def conclusion_of(sweep: Sweep) -> Conclusion | None:
    """The conclusion of a tuning, or None while it has runs to train. Raises RlvizError if every trial failed."""
    search, trials, failures = search_of(sweep.plan), read_trials(sweep), sweep.news().failures
    if len(trials) <= search.trials or any(trial.outcome == "unfinished" for trial in trials):
        return None
    if not (winner := best_of(trials)):
        raise RlvizError(f"No trial of the tuning {sweep.name!r} finished. {next(iter(failures.values()), '')}")
    fresh: dict[str, dict[int, RunState]] = {DEFAULTS: {}, winner.label: {}}
    failed = {}
    for trial in (one for label in fresh for one in fresh_trials(search, label, {})):
        if (name := sweep.run_name(trial)) not in sweep.trials:
            return None
        status = sweep.status(name, News(failures=failures))
        if status.status == "failed":
            failed[name] = status.cause
        elif status.status != "done":
            return None
        elif (state := RunFolder(sweep.root / name).state()).target != search.steps:
            failed[name] = "It has been trained further since."
        else:
            fresh[trial.label][trial.seed] = state
    return Conclusion(sweep, trials, winner, dict(fresh), failed)


def _scores(state: RunState, *, test: bool) -> tuple[Score | None, Mapping[str, Score]]:
    """A run's final score on one of its environments, and each reference's on the same episodes."""
    if not test:
        return state.score, state.final_scores
    return (state.test.score, state.test.references) if state.test and state.test.final else (None, {})
