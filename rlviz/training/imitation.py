"""A new policy-gradient run that starts by imitating another run's last checkpoint."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from rlviz.agents.pg.config import IMITATION_STEPS, PGSettings
from rlviz.agents.registry import make_config
from rlviz.core.config.run_config import whole
from rlviz.core.errors import RlvizError
from rlviz.envs.generators import globals_kept
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.runs import check_name, unused_name
from rlviz.training import lifecycle
from rlviz.training.environments import check_in_place, difference
from rlviz.training.user_rules import tried

if TYPE_CHECKING:
    from rlviz.agents.pg.agent import PolicyGradient
    from rlviz.training.trainer import Trainer


def create_student(
    teacher: RunFolder, name: str | None, steps: int = IMITATION_STEPS, settings: Mapping[str, Any] | None = None
) -> tuple[RunFolder, "Trainer"]:
    """Create a queued run that imitates `teacher`, in the same folder of runs. Returns it with its trainer.

    It imitates for all its `steps`, unless `settings` give a lower `imitate_steps`.
    """
    state, start = teacher.state(), teacher.load_checkpoint()
    taught, root = state.config, teacher.path.parent
    if not start.file.step:
        raise RlvizError(f"The run {teacher.name!r} has no checkpoint past step 0 to imitate. Train it for longer.")
    check_in_place(taught.env)
    if kernel := start.tree["trainer"]["settings"].get("kernel"):
        tried(teacher, {"kernel": kernel})
    inherited = {key: taught.settings[key] for key in ("action_bins", "max_episode_steps", "eval_env", "gamma")}
    if taught.settings.get("recurrent", "none") != "none":
        inherited["recurrent"] = taught.settings["recurrent"]  # A recurrent teacher needs a recurrent student.
    steps = whole("steps", steps)
    settings = PGSettings.from_rule | inherited | {"imitate_steps": steps} | dict(settings or {})
    config = make_config(
        "pg",
        taught.env,
        seed=taught.seed,
        settings=settings,
        env_kwargs=taught.env_kwargs,
        references=taught.references,
        test_env=taught.test_env,
        test_env_kwargs=taught.test_env_kwargs,
    )
    if not config.settings["imitate_steps"]:
        raise RlvizError("With imitate_steps=0 there is nothing to imitate. Use `rlviz train pg` instead.")
    if config.settings["action_bins"] != inherited["action_bins"]:
        raise RlvizError(f"The student's actions would differ from those of {teacher.name!r}. Keep its action_bins.")

    name = unused_name(root, f"{teacher.name[:30]}-student") if name is None else check_name(root, name).name
    notes = [f"Its teacher is {teacher.name!r}, as it was at step {start.file.step:,}."]
    if start.damaged:
        notes.append(start.warning)
    with globals_kept(), lifecycle.built(config, "auto", teacher.spaces, steps) as trainer:
        trainer.envs.adopt(start.tree["trainer"]["envs"])
        if changed := difference(state, taught.env, trainer.envs.first):
            notes.append(f"Its teacher may not know this task. {changed}")
        stored = {key: start.tree["trainer"][key] for key in ("settings", "context", "agent")}
        cast("PolicyGradient", trainer.agent).imitate(stored | {"kind": taught.agent})
        return lifecycle.queued(trainer, root, name, steps, notes), trainer
