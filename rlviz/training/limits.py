"""Keeping a run's notes on its time limit true to how its episodes end."""

from rlviz.envs.environment import ENDLESS_CUT, NO_LIMIT
from rlviz.store.folder import RunFolder
from rlviz.training.trainer import Episode, Trainer

CUT_SHORT = (
    f"Some episodes were cut short at {ENDLESS_CUT:,} steps, since the environment declares no time limit. "
    "Their returns are those of the steps until then. A new run's max_episode_steps sets another limit."
)
OWN_LIMIT = "The environment cuts episodes itself, sooner than max_episode_steps"


class LimitNotes:
    def __init__(self, folder: RunFolder, trainer: Trainer) -> None:
        self._folder, self._notes = folder, folder.state().notes
        self._declared = trainer.envs.spaces.time_limit
        self._overridden = trainer.settings.max_episode_steps != "auto"

    def episodes_ended(self, episodes: list[Episode]) -> None:
        for episode in episodes:
            if NO_LIMIT in self._notes:
                self._notes = self._folder.drop_note(NO_LIMIT)
            if episode.truncated and self._declared is None and episode.length == ENDLESS_CUT:
                self._add(CUT_SHORT)
            elif episode.truncated and self._overridden and episode.length < (self._declared or 0):
                advice = "Only an argument of its own can lift that limit, such as MiniGrid's max_steps."
                self._add(OWN_LIMIT, f": the first at {episode.length:,} steps. {advice}")

    def _add(self, start: str, rest: str = "") -> None:
        if not any(note.startswith(start) for note in self._notes):
            self._notes = self._folder.note(start + rest)
