"""The study of an agent that a run makes by itself, within a budget, and stores for the doctor and the pages."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from rlviz.core.errors import RlvizError
from rlviz.core.tree import Tree
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.score import RANDOM, Score
from rlviz.runs.store.summary import LEAVES, Learned, write_learned
from rlviz.runs.store.treefile import write_tree
from rlviz.training.behaviour.arena import Arena, Sign, totals
from rlviz.training.behaviour.constant import constant_policy
from rlviz.training.behaviour.distilling import Student, measured
from rlviz.training.behaviour.endings import Endings
from rlviz.training.behaviour.farming import farming
from rlviz.training.behaviour.habits import habits
from rlviz.training.behaviour.quitting import beats_quitting, quitting
from rlviz.training.evaluation.episodes import Player, Stage, evaluation_seeds
from rlviz.training.evaluation.references import player_of

EPISODES = 50
USUAL_STEPS, MOST_STEPS = 6_000, 30_000
SLOW_SHARE = 0.02
SHORT_EPISODE = 200
FEWEST_TRAINED = 100
"""A run of fewer steps only tries out its set-up, and should not wait a second for scikit-learn's import."""
FIRST_LOOK = 10_000
"""While a run trains, it is studied from this step on, whenever its steps have doubled."""
OTHER_SIZES = (2, 4, 16, 32)
"""The sizes of tree that are also stored for an agent that cannot be asked once its program has ended."""
TOO_FEW = "too few of its episodes fit in the steps that this run can spare"
TOO_SHORT = f"it has trained for fewer than {FEWEST_TRAINED} steps"


def affordable_steps(trained: int, *, slow: bool) -> int:
    """The budget for each part of a study. It grows with the run, and never depends on how long the steps took."""
    return int(min(MOST_STEPS, SLOW_SHARE * trained if slow else min(trained, max(USUAL_STEPS, trained / 10))))


def asked_steps(*, slow: bool) -> int:
    """The budget for each part of a summary that the user has asked for, and is waiting for."""
    return USUAL_STEPS // 3 if slow else MOST_STEPS


def arena_for(
    folder: RunFolder, stage: Stage, agent: Player, budget: int, between_steps: Callable[[], None] = lambda: None
) -> Arena:
    """An arena on the first seeds of the final evaluation, which the references have played too."""
    return Arena(stage, agent, evaluation_seeds(folder.state().config.seed, "final", EPISODES), budget, between_steps)


def learned_by(arena: Arena, step: int, leaves: int, other_sizes: Sequence[int] = ()) -> Learned:
    """What the agent does, in sentences and as a tree. An agent on pictures gets no tree."""
    trees = []
    if not arena.spaces.is_image:
        student = Student(arena)
        trees = [measured(arena, student.learn(leaves), leaves)]
        trees += [measured(arena, student.fit(size), size) for size in other_sizes]
    returns = (totals(episodes).tolist() for episodes in (arena.own, arena.random))
    return Learned(step, habits(arena, Endings(arena)), trees, *returns)


class Study:
    """Keeps a run's fact `behaviour`, the episode that shows its finding, and its summary.

    `completed` is applied to that episode before it is written. `load` builds a reference from its source. An
    error in playing ends a study, not the run.
    """

    def __init__(
        self,
        folder: RunFolder,
        between_steps: Callable[[], None],
        completed: Callable[[Tree], Tree] = lambda one: one,
        load: Callable[[str], Player] = player_of,
    ) -> None:
        self._folder, self._between_steps, self._completed = folder, between_steps, completed
        self._load = load

    def look_if_due(self, stage: Stage, agent: Player, step: int) -> None:
        """Look for loops and lingering while the run trains. The other findings would only say that it is early."""
        state = self._folder.state()
        due = max(FIRST_LOOK, 2 * state.behaviour["step"] if state.behaviour else 0)
        if due <= step < state.target and state.latest_score and state.settings.get("record") != "episodes":
            budget = affordable_steps(step // 4, slow=False)
            self._study(arena_for(self._folder, stage, agent, budget, self._between_steps), state.latest_score, step)

    def finish(self, stage: Stage, agent: Player, step: int, trained: int, *, slow: bool) -> None:
        """Call it after the final evaluation. Its budget goes by the `trained` steps that led up to it."""
        state = self._folder.state()
        if state.score and state.settings.get("record") != "episodes":
            budget = affordable_steps(trained, slow=slow)
            arena = arena_for(self._folder, stage, agent, budget, self._between_steps)
            self._study(arena, state.score, step, last=True, slow=slow)

    def _study(self, arena: Arena, score: Score, step: int, *, last: bool = False, slow: bool = False) -> None:
        # Each policy plays at least two episodes, which is too dear where they are long and the run is short.
        longest = max(arena.budget / 2, SHORT_EPISODE) if last and not slow else arena.budget / 4
        too_long = score.steps / len(score.returns) > longest
        sign, unjudged = None, TOO_SHORT if step < FEWEST_TRAINED else TOO_FEW * too_long
        refuted: list[str] = []
        try:
            if not unjudged:
                sign = self._sign(arena, last=last)
                refuted += ["pays_to_quit"] * beats_quitting(arena, Endings(arena))
            if last and not unjudged:
                others = () if self._folder.state().offers("checkpoints") else OTHER_SIZES
                learned = learned_by(arena, step, LEAVES, others)
                with suppress(OSError):
                    write_learned(self._folder, learned)
        except RlvizError as error:
            unjudged = "playing failed"
            self._folder.note(f"Playing failed while the agent's behaviour was studied. {error}")
        self._keep(sign, step)
        found = {"findings": {sign.code: sign.message} if sign else {}, "refuted": refuted, "unjudged": unjudged}
        self._folder.log.update({"behaviour": {"step": step} | found})

    def _sign(self, arena: Arena, *, last: bool) -> Sign | None:
        """The first finding that holds. A fixed action is no news if it loops, lingers or quits."""
        state = self._folder.state()
        scores = {name: score for name, score in state.reference_scores.items() if name != RANDOM}
        arena.references = [self._load(state.references[name].source) for name in scores]
        endings = Endings(arena)
        if (sign := farming(arena, endings)) or not last:
            return sign
        rivals = [*scores.values(), state.best_score]
        return quitting(arena, endings) or constant_policy(arena, endings, [one.returns for one in rivals if one])

    def _keep(self, sign: Sign | None, step: int) -> None:
        path = self._folder.episode_paths["finding"]
        with suppress(OSError):  # An episode that cannot be written must not end training.
            if sign is None:
                path.unlink(missing_ok=True)
                return
            beside = sign.beside and [sign.beside[0], sign.beside[1].rollout.tree(step)]
            shown = {"message": sign.message, "steps": sign.steps, "beside": beside}
            write_tree(path, self._completed(sign.episode.rollout.tree(step)) | {"finding": shown})
