"""Imitation, from the update to the command line."""

import numpy as np
import pytest
import torch
from pg_kit import play, same, trainer
from typer.testing import CliRunner

import rlviz
from rlviz.agents.pg import imitation
from rlviz.agents.pg.config import SPEC
from rlviz.agents.pg.distributions import Categorical
from rlviz.agents.pg.losses import imitation_terms
from rlviz.agents.pg.rollout import Samples
from rlviz.cli import app
from rlviz.envs.actions import Choices
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.runs import delete_run
from rlviz.training.imitation import create_student


def student_of(teacher, env, device="cpu", **settings):
    student = trainer(env, device, **{"imitate_steps": 10_000} | settings)
    student.agent.imitate(teacher.state() | {"kind": teacher.config.agent})
    return student


def contrarian():
    """A teacher that always guesses wrong, so that what it teaches cannot be mistaken for learning from reward."""
    teacher = trainer("Guess", arguments={"scale": -1})
    teacher.advance(200)
    return teacher


def score(run):
    return np.mean([play(run, seed)["rewards"].sum() for seed in range(10)])


def test_the_student_copies_its_teacher_and_then_turns_to_reward(real_device):
    student = student_of(contrarian(), "Guess", real_device, imitate_steps=30, entropy_bonus=0.2)
    student.advance(30)
    assert score(student) == 0
    assert student.state()["agent"]["imitation"] is None
    recorded = set(student.context.meter.means())
    assert (
        {"imitation_loss", "imitation_accuracy", "held_out_loss", "held_out_accuracy"} <= recorded <= set(SPEC.signals)
    )
    student.advance(600)
    assert score(student) == 1


def test_a_held_out_episode_is_scored_and_changes_nothing():
    student = student_of(contrarian(), "Guess", episodes_per_update=1, epochs=1)
    student.advance(4)
    before = student.agent.learner.state()
    student.context.meter.clear()
    student.advance(1)
    assert same(student.agent.learner.state(), before)
    assert set(student.context.meter.means()) == {"held_out_loss", "held_out_accuracy"}
    student.advance(1)
    assert (student.agent.learner.updates, len(student.agent.imitation.lessons)) == (5, 5)


@pytest.mark.parametrize("recurrent", [{}, {"recurrent": "gru"}, {"recurrent": "gru", "gradients": "last_step"}])
def test_a_held_out_episode_stays_so_through_batches_that_cut_it(recurrent):
    student = student_of(trainer("Masked"), "Masked", steps_per_update=2, epochs=1, **recurrent)
    student.advance(24)
    assert student.agent.learner.updates == 10
    assert student.context.meter.sums()["held_out_loss"][1] == 4


def test_the_loss_is_smoothed_cross_entropy_over_the_allowed_actions():
    masks = torch.tensor([[False, True, True], [True, False, True]])
    logits = torch.tensor([[99, 1, 3], [1, 99, 4]]).log()
    loss, accuracy = imitation_terms(
        Categorical(Choices.discrete(3)), logits, Samples(None, masks=masks, actions=torch.tensor([2, 0]))
    )
    taught, others = np.log([3 / 4, 1 / 5]), np.log([1 / 4, 4 / 5])
    assert loss.item() == pytest.approx(-np.mean(0.975 * taught + 0.025 * others))
    assert accuracy == 0.5


@pytest.mark.parametrize(("agent", "settings"), [("dqn", {}), ("pg", {"recurrent": "lstm"})])
def test_a_student_resumes_exactly_in_mid_episode_without_its_teacher(agent, settings):
    teacher = trainer("CartPole-v1", agent=agent, **settings)
    teacher.advance(100)
    options = {"imitate_steps": 150, "steps_per_update": 8, "num_envs": 2}
    straight, first = (student_of(teacher, "CartPole-v1", **options) for _ in range(2))
    second = trainer("CartPole-v1", **options)
    first.advance(70)
    second.load(first.state())
    for until in (74, 200):
        straight.advance(until - straight.step)
        second.advance(until - second.step)
        assert same(second.state(), straight.state())


def test_rehearsal_keeps_a_bounded_past(monkeypatch):
    monkeypatch.setattr(imitation, "KEPT_OBSERVATIONS", 25)
    student = student_of(trainer("Drift"), "Drift", steps_per_update=10)
    student.advance(100)
    assert len(student.agent.imitation.lessons) == 3


@pytest.fixture
def teacher(tmp_path):
    settings = {"eval_every": 0, "action_bins": 3, "max_episode_steps": 20}
    return rlviz.train("dqn", "Pendulum-v1", 100, settings=settings, runs=tmp_path, name="teacher", device="cpu")


def test_the_command_makes_an_ordinary_run_that_outlives_its_teacher(teacher):
    options = ["--steps", "200", "--name", "student", "--set", "checkpoint_every=100", "--set", "eval_every=0"]
    result = CliRunner().invoke(app, ["imitate", str(teacher.path), *options])
    assert result.exit_code == 0, result.output
    assert "'teacher', as it was at step 100" in result.output
    delete_run(RunFolder(teacher.path))
    student = rlviz.open_run(teacher.path.with_name("student"))
    assert (student.status, student.step) == ("finished", 200)
    assert same(student.fork("again", at=100).resume(200).weights(), student.weights())
    later = student.resume(1_000).metrics().query("step > 200")["name"].tolist()
    assert "policy_loss" in later
    assert "imitation_loss" not in later


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("teacher", {}, "is taken"),
        (None, {"action_bins": 4}, "Keep its action_bins"),
        (None, {"imitate_steps": 0}, "nothing to imitate"),
        (None, {"head": "sigmoid"}, "needs two actions"),
    ],
)
def test_a_student_that_cannot_be_made_leaves_nothing_behind(teacher, name, settings, message):
    with pytest.raises(rlviz.RlvizError, match=message):
        create_student(RunFolder(teacher.path), name, 100, settings)
    assert [path.name for path in teacher.path.parent.iterdir()] == ["teacher"]


def test_a_teacher_must_have_trained(teacher):
    with pytest.raises(rlviz.RlvizError, match="no checkpoint past step 0"):
        create_student(RunFolder(teacher.fork("blank", at=0).path), None)
