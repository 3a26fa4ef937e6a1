"""The agent's lead over each reference on the episodes that both played, in training and on the test."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rlviz.core.wording import about, counted, listed
from rlviz.envs.reward_terms import explains
from rlviz.runs.doctor.evidence import Evidence
from rlviz.runs.doctor.returns import Returns
from rlviz.runs.doctor.samples import FEWEST_PAIRS, Sample, critical_t, gaps
from rlviz.runs.doctor.standing import REFERENCE_ERROR, Place, against_reference
from rlviz.runs.store.score import RANDOM, Score

MOST_TERMS = 4
UNPAIRED = "The two played different episodes, since the seed of reset() does not decide the episode."


class Lead(NamedTuple):
    """The agent's returns less a reference's, episode by episode. It is negative where the agent is behind."""

    name: str
    on_test: bool
    own: Score
    other: Score
    place: Place | None
    """What a test has shown, or None if it is too early to tell."""

    @property
    def sample(self) -> Sample:
        return Sample.of(gaps(self.own.returns, self.other.returns))

    @property
    def mean(self) -> float:
        return self.sample.mean

    @property
    def repeats(self) -> bool:
        """Whether all the episodes were one and the same, so that they count as one."""
        return self.own.identical and self.other.identical

    @property
    def paired(self) -> bool:
        """Whether the two really played the same episodes. They did not if a seed does not decide the episode."""
        return self.own.starts_like(self.other)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% confidence interval for the mean lead. None if there are too few different episodes."""
        sample = self.sample
        if sample.episodes < FEWEST_PAIRS or self.repeats:
            return None
        reach = critical_t(REFERENCE_ERROR, sample.episodes - 1) * sample.deviation / math.sqrt(sample.episodes)
        return sample.mean - reach, sample.mean + reach

    @property
    def won(self) -> float:
        return float((gaps(self.own.returns, self.other.returns) > 0).mean())

    @property
    def tied(self) -> float:
        return float((gaps(self.own.returns, self.other.returns) == 0).mean())

    @property
    def worst_episode(self) -> int | None:
        """The number of the episode that the agent lost by most, counted from 0. None if there is no such episode."""
        each = gaps(self.own.returns, self.other.returns)
        return int(each.argmin()) if each.min() < 0 and self.paired else None

    @property
    def whose(self) -> str:
        return "random play" if self.name == RANDOM else self.name

    def by_term(self, terms: Mapping[str, float]) -> dict[str, float]:
        """The part of the mean lead that each of the reward's terms gives.

        It is empty unless the parts add up to the lead. They do not if the two played different numbers of episodes, or
        if the test weighs the terms differently from training.
        """
        own, other = (
            {key: factor * score.info.get(f"info/{key}", 0.0) for key, factor in terms.items()}
            for score in (self.own, self.other)
        )
        fits = all(explains(dict.fromkeys(terms, 1.0), row) for row in [(self.own.mean, own), (self.other.mean, other)])
        as_many = len(self.own.returns) == len(self.other.returns)
        return {key: own[key] - other[key] for key in terms} if fits and as_many else {}

    def sentences(self, terms: Mapping[str, float]) -> str:
        """How the agent stands beside the reference, by how much, and why. It begins with a small letter."""
        named, episodes = f"{self.whose} ({about(self.other.mean)})", self.sample.episodes
        text = f"it is {self.place} {named}" if self.place else f"it is too early to tell how it compares with {named}"
        text += f": its lead is {signed(self.mean)}"
        if self.repeats:
            text += f" in one episode that repeated exactly {episodes:,} times."
        elif self.paired and self.tied == 1 and episodes > 1:
            text += f", since it ties all {episodes:,} episodes."
        else:
            text += " (95% interval {} to {})".format(*map(signed, self.interval)) if self.interval else ""
            ties = f" and ties {_share(self.tied)}" * bool(self.tied)
            won = f", and it wins {_share(self.won)}{ties} of {counted(episodes, 'episode')}."
            text += won if self.paired else f" over {counted(episodes, 'episode')}. {UNPAIRED}"
        parts = sorted(self.by_term(terms).items(), key=lambda part: -abs(part[1]))
        if len(parts) > MOST_TERMS:
            parts[MOST_TERMS - 1 :] = [("the other terms", sum(part for _, part in parts[MOST_TERMS - 1 :]))]
        if named_parts := [f"{signed(part)} from {key}" for key, part in parts if part]:
            text += f" That is {listed(named_parts)}."
        return text


def lead_over(own: Score, other: Score, name: str = "", random: Sample | None = None, *, on_test: bool = False) -> Lead:
    """The lead of one score over another on the same episodes. `random` play gives the scale for "even with"."""
    return Lead(name, on_test, own, other, against_reference(own, other, random))


def leads_of(run: Evidence, returns: Returns) -> Iterator[Lead]:
    """The leads on the test, and then those in training. Each has random play last, if it played the same episodes."""
    if (test := run.test) and returns.score:  # Without a score, later training has outdated the last evaluation.
        random = Sample.of(test.references[RANDOM].returns)
        for name in sorted(test.references, key=RANDOM.__eq__):
            yield lead_over(test.score, test.references[name], name, random, on_test=True)
    if own := returns.score:
        yield from (lead_over(own, one, name, returns.random) for name, one in run.references.items() if name != RANDOM)
        if returns.paired_random:
            yield lead_over(own, returns.paired_random, RANDOM, returns.random)


def signed(number: float) -> str:
    return "+" * (number > 0) + about(number + 0.0)


def _share(share: float) -> str:
    """A percentage that is 0% or 100% only if it is exactly that."""
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"
