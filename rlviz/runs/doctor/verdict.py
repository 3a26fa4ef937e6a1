"""The verdict: a few sentences on whether a run is learning. Each claim has passed a test, and gives its count."""

from dataclasses import dataclass

from rlviz.core.wording import about, counted, listed
from rlviz.runs.doctor.evidence import Evidence
from rlviz.runs.doctor.leads import Lead, leads_of
from rlviz.runs.doctor.returns import Returns, returns_of
from rlviz.runs.doctor.standing import NO_BETTER_RANGE, Standing, against_random
from rlviz.runs.doctor.trend import Heading, Trend, heading_of
from rlviz.runs.store.score import RANDOM


@dataclass(frozen=True)
class Verdict:
    passages: tuple[str, ...]
    """One for each lead over a reference, and a last one for all else. A crash comes first."""
    returns: Returns
    standing: Standing
    heading: Heading | None
    leads: tuple[Lead, ...] = ()

    @property
    def sentence(self) -> str:
        return " ".join(self.passages)

    @property
    def beats_random(self) -> bool | None:
        """Whether the agent is better than random play, or None if it is too early to tell."""
        return self.standing.beats_random

    @property
    def trend(self) -> Trend | None:
        """The trend of the return. None if it is too early to tell, and after a crash unless the return had fallen."""
        return self.heading.trend if self.heading else None


def judge(run: Evidence) -> Verdict:
    """Write a run's verdict.

    A finished run is judged by its final evaluation, and any other by its latest evaluation or its training episodes.
    """
    returns = returns_of(run)
    standing = against_random(returns)
    heading = heading_of(run, returns)
    leads = tuple(leads_of(run, returns))
    passages, sentences = [crash_of(run)] if run.error else [], []
    passages += [_one_sentence(run.test_failure)] if run.test_failure else []
    if run.error and heading and heading.trend != "fallen":
        heading = None
    if returns.now:
        passages += _leads(run, leads)
        sentences += _standing(run, returns, standing, leads)
        sentences += [_heading(heading)] if heading or not run.error else []
    elif not run.error:
        sentences.append("It is too early to tell whether it is learning: no episode has been scored yet.")
    if (past := returns.past) and not returns.evaluation:
        sentences.append(
            f"Its last evaluation, {about(past.mean)} at step {past.step:,}, is left out, because later training "
            "episodes contradict it."
        )
    if returns.left_out:
        sentences.append(f"Returns far above the task's maximum of {about(run.best_return or 0)} are left out.")
    if run.step < run.taught_until and not run.error:
        sentences.append(f"It imitates its rule until step {run.taught_until:,}, and only then learns from reward.")
    return Verdict((*passages, *filter(None, [" ".join(sentences)])), returns, standing, heading, leads)


def crash_of(run: Evidence) -> str:
    return _one_sentence(f"It crashed at step {run.step:,}: {run.error}")


def _one_sentence(text: str) -> str:
    text = " ".join(text.split())
    return text + "." * (text[-1] not in ".?!")


def _leads(run: Evidence, leads: tuple[Lead, ...]) -> list[str]:
    """A passage for each reference, on the test first. Random play has one only on a test without references.

    Only the leads in the first place are split into the reward's terms.
    """
    tested, trained = ([one for one in leads if one.on_test == side] for side in (True, False))
    when = f" at step {run.test.step:,}" if run.test and run.test.step < run.step else ""
    places = [
        (f"On the test environment, where it returns {about(one.own.mean)}{when}, ", tested[:-1] or tested)
        for one in tested[:1]
    ]
    places.append(
        (
            "On the training environment " * bool(tested or run.test_failure),
            [one for one in trained if one.name != RANDOM],
        )
    )
    passages = [
        where * (not number) + one.sentences(run.reward_terms if one.on_test == bool(tested) else {})
        for where, there in places
        for number, one in enumerate(there)
    ]
    return [passage[0].upper() + passage[1:] for passage in passages]


def _standing(run: Evidence, returns: Returns, standing: Standing, leads: tuple[Lead, ...]) -> list[str]:
    shown, unknown = [], []
    if random := returns.random:
        named = f"random play ({about(random.mean)} over {counted(random.episodes, 'episode')})"
        if standing.beats_random is None:
            unknown.append(named)
        else:
            shown.append(f"{'better' if standing.beats_random else 'no better'} than {named}")
    told = {RANDOM, *(one.name for one in leads if not one.on_test)}
    unknown += [f"{name} ({about(other.mean)})" for name, other in run.references.items() if name not in told]
    earned = earned_by(returns, with_training=standing.by_training)
    earned += " on the training environment" * bool(run.test or run.test_failure)
    clauses = [f"is {listed(shown, 10)}"] if shown else []
    clauses += [f"is too early to tell how it compares with {listed(unknown, 10)}"] if unknown else []
    sentences = [f"With a return of {earned}, it {clauses[0]}." if clauses else f"It has a return of {earned}."]
    sentences += [f"It {clause}." for clause in clauses[1:]]
    return [*sentences, *_about_random(standing)] if random else [*sentences, "Random play's score is not known."]


def _about_random(standing: Standing) -> list[str]:
    """The paired lead if that showed the agent to be better, or the margin if it is said to be no better."""
    if lead := standing.lead:
        return [f"It leads random play by {about(lead.mean)} on {lead.episodes:,} episodes that both played."]
    if standing.beats_random is not False:
        return []
    if standing.margin:
        return [f"A gain of less than {about(standing.margin)} over random play could have been missed."]
    return [f"A better return that comes in under {NO_BETTER_RANGE:.0%} of episodes could have been missed."]


def earned_by(returns: Returns, *, with_training: bool = False) -> str:
    """A phrase that gives the returns that the verdict rests on, each with its number of episodes."""
    parts, score, training = [], returns.score, returns.training
    if score and score.identical:
        parts.append(f"{about(score.mean)} in one episode that repeated exactly {len(score.returns):,} times")
    elif score:
        parts.append(f"{about(score.mean)} over {counted(len(score.returns), 'episode')}")
    elif returns.evaluation:
        parts.append(f"{about(returns.evaluation.mean)} in its last evaluation")
    if parts and returns.past:
        parts[0] += f" at step {returns.past.step:,}"
    if training and (with_training or not parts):
        parts.append(f"{about(training.mean)} over its last {counted(training.episodes, 'training episode')}")
    return " and ".join(parts)


def _heading(heading: Heading | None) -> str:
    if not heading:
        return "It is too early to tell which way it is heading."
    size, span = about(heading.size), f"its last {heading.rests_on:,} {heading.basis}"
    if heading.trend == "rising":
        return f"It is still rising: it gained about {size} over {span}."
    if heading.basis == "maximum":
        return f"It has levelled off at the task's maximum, {size}, which its last 2 evaluations reached."
    if heading.trend == "level" and heading.basis == "evaluations":
        return f"It has levelled off: {span} are all within {size} of their mean, {about(heading.mean)}."
    if heading.trend == "level":
        return f"It has levelled off near {about(heading.mean)}: the trend of {span} moved by less than {size}."
    if heading.basis == "checkpoint":
        return (
            f"It has fallen from its best of {size} at step {heading.step:,}, on {heading.rests_on:,} episodes that "
            "both checkpoints played."
        )
    return f"Over {span} it has fallen from a mean return of {size} near step {heading.step:,}."
