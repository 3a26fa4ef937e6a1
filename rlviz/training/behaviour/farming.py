"""`reward_loop` and `pays_to_linger`: the agent earns without getting anywhere, where it could have finished."""

from typing import NamedTuple

import numpy as np

from rlviz.core.wording import about, counted
from rlviz.training.behaviour.arena import Arena, Episode, Sign
from rlviz.training.behaviour.endings import Endings, Finish

MOST_POINTS, MOST_SEARCHES = 400, 3
NEAR, SAME = 0.1, 0.05
"""Two observations count as one place within this share of each feature's range: on average, or in all together."""
MAIN_INCOME = 1 / 3
"""An episode farms if a round trip earns this share of its return. That share of the agent's episodes must farm."""
STEADY = 0.75
"""An agent lingers if this share of the steps pay. If the pay comes in bursts, it goes round a loop."""
TEMPTING = 0.25
"""A loop that pays less than finishing is still a lead if it earns this share of that."""
MOVING = 0.7
"""Steady pay is a loop too, if in random play it has this correlation with how far some feature moves."""
FEWEST_LAPS, FEWEST_STEPS = 3, 6


class RoundTrip(NamedTuple):
    """The steps from `start` up to `end` of an episode, after which the agent is back where it was."""

    episode: Episode
    start: int
    end: int
    pays_for_moving: bool

    @property
    def rewards(self) -> np.ndarray:
        return self.episode.rewards[self.start : self.end]

    @property
    def earned(self) -> float:
        return float(self.rewards.sum())

    @property
    def paid(self) -> np.ndarray:
        """Which steps pay a fair part of what the average step does."""
        return self.rewards > self.rewards.mean() / 3

    @property
    def laps(self) -> int:
        return int((np.diff(self.paid.astype(int), prepend=0) > 0).sum())

    @property
    def is_steady(self) -> bool:
        return bool(self.paid.mean() >= STEADY)

    @property
    def is_lingering(self) -> bool:
        return self.is_steady and not self.pays_for_moving

    @property
    def is_farming(self) -> bool:
        income = max(MAIN_INCOME * self.episode.ordinary.sum(), 1e-6 * np.abs(self.rewards).sum())
        return len(self.rewards) >= FEWEST_STEPS and self.earned > income and (self.is_steady or self.laps > 1)


def round_trip(arena: Arena, episode: Episode, *, strict: bool = False) -> RoundTrip:
    """The stretch that earns most, of those that end where they began. Clocks are ignored.

    Unless it is `strict`, so is any count that goes one way throughout this episode, such as the laps so far.
    """
    features = episode.features[: len(episode.ordinary) + 1]
    signs = np.sign(np.diff(features, axis=0))
    moves = np.abs(signs).sum(0)
    halfway = np.abs(features[len(features) // 2] - features[0]) / (np.ptp(features, axis=0) + 1e-300)
    is_count = (np.abs(signs.sum(0)) == moves) & (moves >= FEWEST_LAPS) & (np.abs(halfway - 0.5) < 0.25)
    compared = ~(arena.clocks | (is_count & (not strict)))
    times = np.arange(0, len(features), (len(features) // MOST_POINTS) | 1)
    places = ((features[times] - features[0]) / arena.ranges)[:, compared]
    squares = (places**2).sum(1)
    distances = squares[:, None] + squares - 2 * places @ places.T
    reach = SAME**2 if strict else NEAR**2 * max(1, (compared & (moves > 0)).sum())
    so_far = np.append(0, episode.rewards.cumsum())[times]
    earned = np.triu(np.where(distances <= reach, so_far - so_far[:, None], 0))
    start, end = np.unravel_index(earned.argmax(), earned.shape)
    return RoundTrip(episode, int(times[start]), int(times[end]), arena.pay_for_moving > MOVING)


def farming(arena: Arena, endings: Endings) -> Sign | None:
    trips = [trip for one in arena.own if (trip := round_trip(arena, one)).is_farming]
    trips = [trip for trip in trips if endings.is_goal(trip.episode) or not trip.episode.success]
    if len(trips) < MAIN_INCOME * len(arena.own):
        return None
    # A finish is easiest to find from a seed on which random play has finished.
    easy = {one.seed for one in arena.random if endings.is_goal(one)}
    typical = sorted([one for one in trips if one.episode.seed in easy] or trips, key=lambda one: one.earned)
    share = f"It earns that way in {len(trips):,} of {counted(len(arena.own), 'episode')}."
    typical = typical[len(typical) // 2 :][:MOST_SEARCHES]
    closed = round_trip(arena, typical[0].episode, strict=True)
    is_exact = _is_exact_loop(arena, closed) and not any(one.success for one in arena.own)
    for trip in typical:
        if finish := endings.finish(trip.episode):
            return _beside_finishing(arena, trip, finish, share, is_late=endings.is_goal(trip.episode))
        if not (is_exact or endings.may_have_goal):
            break
    doubt = "This is only a lead: no way to finish was found. If it is meant to repeat this for ever, all is well."
    return _sign(closed, None, f"{_seen(closed)} {share} {doubt}") if is_exact else None


def _beside_finishing(arena: Arena, trip: RoundTrip, finish: Finish, share: str, *, is_late: bool) -> Sign | None:
    """`is_late` says that the agent did reach the goal in the end."""
    own, other = trip.episode, finish.episode
    # The finish that was found is clumsy. Leaving out what it lost on the way gives the benefit of the doubt.
    worth, prize = other.rewards.clip(0).sum(), other.rewards[-1]
    pays_more = own.ordinary.sum() > worth and trip.earned > prize
    if is_late or not (pays_more and finish.is_sure):
        trip = round_trip(arena, own, strict=True)
        is_tempting = not (is_late or trip.is_steady) and trip.laps >= FEWEST_LAPS and trip.earned > TEMPTING * worth
        if not (trip.is_farming and ((pays_more and trip.earned > prize) or (is_tempting and finish.is_sure))):
            return None
    if len(other) >= len(own) or (not finish.is_sure and prize < trip.rewards.mean()):
        return None
    where = "From the same seed" if other.seed == own.seed else "From another seed"
    told = (
        f"{_seen(trip)} The episode returns {about(own.total)} in {len(own):,} steps, and "
        f"{'reaches the goal only then' if is_late else 'never reaches the goal'}. {where}, finishing in "
        f"{counted(len(other), 'step')} returns {about(other.total)}, of which the last step pays "
        f"{about(prize)}. {share}"
    )
    if not finish.is_sure:
        told += (
            " This is only a lead: that ending was taken for the goal from its reward. If it is a failure, all is well."
        )
    elif is_late:
        told += " This is only a lead: if it is meant to earn all that it can before it finishes, all is well."
    elif not pays_more:
        told += " This is only a lead: finishing may pay more than the loop, so longer training may get past it."
    return _sign(trip, other, told)


def _is_exact_loop(arena: Arena, trip: RoundTrip) -> bool:
    """Whether the pay comes in bursts, and the observations repeat exactly for most of the trip."""
    if not trip.is_farming or trip.is_steady or trip.laps < FEWEST_LAPS:
        return False
    places = (trip.episode.features / arena.ranges)[trip.start + len(trip.rewards) // 4 : trip.end, ~arena.clocks]
    periods = range(2, len(places) // FEWEST_LAPS + 1)
    return any(np.allclose(places[period:], places[:-period], rtol=0, atol=SAME / 5) for period in periods)


def _seen(trip: RoundTrip) -> str:
    steps = f"From step {trip.start:,} to {trip.end - 1:,} of one episode"
    if trip.is_lingering:
        return f"{steps}, the agent gets no further and is paid all the while: {about(trip.earned)} in all."
    how = "for moving" if trip.is_steady else f"in {trip.laps:,} bursts"
    return f"{steps}, the agent is paid {how}, {about(trip.earned)} in all, and ends up near where it began."


def _sign(trip: RoundTrip, finish: Episode | None, told: str) -> Sign:
    code, advice = "reward_loop", "Charge as much for going back as going forward pays, or pay each bonus only once."
    if trip.is_lingering:
        code = "pays_to_linger"
        advice = "Pay for progress and not for being near, or make the goal pay more than the remaining steps would."
    beside = None if finish is None else ("finishing", finish)
    return Sign(code, f"{told} {advice}", trip.episode, (trip.start, trip.end - 1), beside)
