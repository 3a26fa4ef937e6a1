"""Telling an episode that reached the goal from one that failed, and searching for a way to the goal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlviz.training.behaviour.arena import Arena, Episode
from rlviz.training.behaviour.search import Search

PRIZE = 1.5
"""A last reward is a prize if it is this many times the largest that any other step has paid."""
HIGH, NEARLY_ALL, FEWEST_ENDINGS = 0.9, 0.9, 3
"""Without a prize, endings are taken for the goal if nearly all that pay at all are above this quantile of rewards."""
ENOUGH_GOALS = 5


class Finish(NamedTuple):
    episode: Episode
    is_sure: bool
    """Whether success or a prize marks its end as the goal. If not, that is a guess from a high last reward."""


class Endings:
    """What an arena's episodes say about how the task ends."""

    def __init__(self, arena: Arena) -> None:
        self._arena, self._searched = arena, dict[int, list[Episode]]()
        played = arena.own + arena.random
        self.ordinary = np.concatenate([one.ordinary for one in played])
        """The rewards of all steps that did not terminate an episode."""
        self.horizon = arena.spaces.time_limit or max(map(len, played))
        self.reports_success = any(one.success is not None for one in played)
        self._largest = self.ordinary.max(initial=0)
        self._is_flat = np.ptp(np.concatenate([one.rewards for one in played])) == 0

    def is_goal(self, episode: Episode) -> bool:
        """Whether the episode ended by reaching the goal, going by `is_success` or else by a prize at its end."""
        if not episode.terminated and len(episode) >= self.horizon:
            return False
        if episode.success is not None or self.reports_success:
            return bool(episode.success)
        largest = max(self._largest, episode.ordinary.max(initial=0))
        return bool(episode.terminated and len(self.ordinary) and episode.rewards[-1] > PRIZE * largest)

    def searched(self, start: Episode) -> list[Episode]:
        """The references' episodes from the seed of `start`, and those that a search played to their end."""
        if start.seed not in self._searched:
            found = self._searched[start.seed] = [self._arena.play(one, start.seed) for one in self._arena.references]
            if goals := sum(map(self.is_goal, found)):
                return found
            for episode in Search(self._arena, start).episodes():
                found.append(episode)
                if (goals := goals + self.is_goal(episode)) >= ENOUGH_GOALS:
                    break
        return self._searched[start.seed]

    def finish(self, start: Episode) -> Finish | None:
        """The quickest way to the goal that is found, from the seed of `start` if possible."""
        if self._is_flat and self._largest > 0 and not self.reports_success:
            return None  # Only survival is paid, as in CartPole.
        played = [*self.searched(start), *self._arena.random]
        sure = [one for one in played + self._arena.own if self.is_goal(one)]
        goals = sure or self._high_endings(played)
        quickest = min(goals, key=lambda one: (one.seed != start.seed, len(one)), default=None)
        return None if quickest is None else Finish(quickest, bool(sure))

    @property
    def may_have_goal(self) -> bool:
        """Whether anything suggests that the task can be finished: it reports success, or has terminated early."""
        played = [*self._arena.random, *(one for found in self._searched.values() for one in found)]
        return self.reports_success or any(one.terminated and len(one) < self.horizon for one in played)

    def _high_endings(self, played: Sequence[Episode]) -> list[Episode]:
        """Endings that look like a goal with no prize: the reward is at its highest just as the episode terminates."""
        paying = [one for one in played if one.terminated and len(one) < self.horizon and one.rewards[-1] > 0]
        usual = np.concatenate([one.ordinary for one in self._arena.random])
        if self.reports_success or any(one.success is not None for one in played) or not len(usual):
            return []
        high = [one for one in paying if np.median(usual) < one.rewards[-1] >= np.quantile(usual, HIGH)]
        return high if len(high) >= max(FEWEST_ENDINGS, NEARLY_ALL * len(paying)) else []
