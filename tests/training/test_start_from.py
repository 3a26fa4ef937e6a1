"""Starting from a user's rule: what the trainer does, and policy gradient's and NEC's sides of it."""

import numpy as np
import pytest
import torch
from action_envs import FOLLOW
from run_kit import assert_same_run, train
from toy_envs import toy

import rlviz
from rlviz import RlvizError
from rlviz.agents.nec import keys
from rlviz.agents.registry import make_config
from rlviz.runs.store.folder import RunFolder
from rlviz.training.environments import make_environment
from rlviz.training.evaluation.episodes import greedy_score
from rlviz.training.stored import StoredAgent
from rlviz.training.trainer import Trainer

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (100, 2)).astype(np.float32)
SMALL = {"pg": {"hidden": [32], "learning_rate": 0.005}, "nec": {"consolidate_every": 100, "action_bins": 3}}
BREAKS = """
calls = []

def rule(observation):
    calls.append(1)
    return {} if len(calls) > 130 else int(observation[0] < 0)
"""


# These three are the worst policies for their spaces, so no reward would teach them.
def box(observation):
    return [4_500 * (1 - observation[0]), -observation[1]]


def ragged(observation):
    return [10 if observation[0] > 0 else 12, 0 if observation[1] > 0 else 3]


def binary(observation):
    return observation < 0


def homeward(observation):
    return int(observation[0] < 0)


def shaky(observation):
    return homeward(observation) if np.random.random() < 0.8 else 0


LATEST = [0.0]


def delayed(observation):
    action, LATEST[0] = int(LATEST[0] < 0), observation[0]
    return action


@pytest.fixture(autouse=True)
def short_refits(monkeypatch):
    monkeypatch.setattr(keys, "RULE_UPDATES", 20)


def trainer(agent, rule, env=FOLLOW, arguments=None, **settings):
    given = {"references": {"rule": f"{__file__}:{rule.__name__}"}, "start_from": "rule", "env_kwargs": arguments}
    return Trainer(make_config(agent, env, settings=SMALL[agent] | {"imitate_steps": 400} | settings, **given))


def gap_to(rule, trained):
    """The mean distance between the greedy actions and the rule's, as a share of each dimension's range."""
    actions, scores = trained.envs.spaces.action_space, trained.agent.policy().scores(OBSERVATIONS)[0]
    played, (low, high) = actions.numbers(actions.best(scores, np.ones(scores.shape, bool))), actions.bounds
    return np.mean(abs(played - np.float64([rule(one) for one in OBSERVATIONS])) / (high - low))


def score(trained):
    return greedy_score(make_environment(trained.config), trained.agent.policy(), 10, seed=0).mean


@pytest.mark.parametrize("rule", [box, ragged, binary])
@pytest.mark.parametrize("agent", ["pg", "nec"])
def test_it_copies_a_rule_in_every_kind_of_action_space(agent, rule):
    trained = trainer(agent, rule, arguments={"space": rule.__name__})
    trained.advance(400)
    assert gap_to(rule, trained) < (0.03 if (agent, rule) == ("pg", box) else 0.15)  # A guess is off by 0.25 to 0.5.


@pytest.mark.parametrize("gradients", ["full", "last_step", "truncated"])
def test_a_recurrent_policy_copies_a_rule_that_remembers(gradients):
    trained = trainer("pg", delayed, toy("Walk"), recurrent="gru", gradients=gradients, window=4, imitate_steps=1_000)
    trained.advance(700)
    trained.context.meter.clear()
    trained.advance(300)
    assert trained.context.meter.means()["held_out_accuracy"] > 0.85
    assert "keeps a state of its own" in trained.teacher.notes[0]


@pytest.mark.parametrize(
    ("agent", "settings"), [("pg", {"steps_per_update": 100}), ("nec", {"prior_weight": 0.01, "epsilon_final": 0.5})]
)
def test_it_goes_on_to_improve_on_a_poor_rule(agent, settings):
    trained = trainer(agent, binary, arguments={"space": "binary"}, gamma=0.0)
    trained.advance(400)
    copied = score(trained)
    for name, value in settings.items():
        trained.change(name, value)
    trained.advance(1_600)
    assert score(trained) > copied + 8


def test_large_batches_for_ppo_do_not_slow_the_imitation():
    usual, large = (trainer("pg", box, steps_per_update=size) for size in ("auto", 4_096))
    for trained in (usual, large):
        trained.advance(200)
    assert large.agent.learner.updates == usual.agent.learner.updates > 0


def test_imitation_leaves_the_deviation_to_explore_with_and_teaches_the_value():
    trained = trainer("pg", box, gamma=0.0)
    trained.advance(400)
    reasons = [trained.agent.policy().decide(one, np.ones(2, bool)).reasons for one in OBSERVATIONS]
    assert reasons[0]["deviation"] == pytest.approx([450, 0.1])
    rewards = -np.square(2 * OBSERVATIONS).mean(1)
    assert np.abs([one["value"] for one in reasons] - rewards).mean() < 0.3
    assert trained.agent.learner.settings.learning_rate == 0.005


def test_nec_holds_the_rule_s_episodes_with_returns_that_its_pessimism_does_not_lower():
    trained = trainer("nec", homeward, toy("Walk"), epsilon_final=0.0, gamma=0.9)
    trained.advance(400)
    memory = trained.agent.memory
    rows = memory.kept_rows()
    assert len(rows) == 400
    assert (rows // memory.metadata.capacity).tolist() == [homeward(one) for one in memory.observations(rows)]
    rewards = trained.agent.memory.outcomes.merged(memory.metadata.ids)["rewards"]
    assert memory.floor == pytest.approx(20 * rewards.min())
    assert np.median(memory.dnd.values_at(rows)) == pytest.approx(10 * np.median(rewards), rel=0.4)
    weights = trained.agent.learner.state()["weights"]
    trained.advance(200)
    np.testing.assert_equal(trained.agent.learner.state()["weights"], weights)


def test_nec_s_explanation_and_export_include_the_pessimistic_prior(tmp_path):
    run = train(tmp_path, "nec", 150, settings={"imitate_steps": 100}, start_from=f"{__file__}:homeward")
    q, table = run.q_values(OBSERVATIONS[0]), run.explain(OBSERVATIONS[0])
    assert (table["weight"] * table["value"]).groupby(table["action"]).sum().tolist() == pytest.approx(q, rel=1e-4)
    module = StoredAgent(RunFolder(run.path)).current().policy().module()
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        assert module(torch.from_numpy(OBSERVATIONS[:1]))[0].tolist() == pytest.approx(q, rel=1e-4)


@pytest.mark.parametrize("agent", ["pg", "nec"])
def test_resumes_and_forks_are_exact_and_the_steps_are_counted(tmp_path, agent):
    options = {"settings": {"imitate_steps": 250, "num_envs": 2, "epochs": 2}, "start_from": f"{__file__}:shaky"}
    if agent == "nec":
        del options["settings"]["epochs"]
    whole, parts = (train(tmp_path, agent, steps, **options) for steps in (400, 130))
    assert not [note for note in parts.notes if "imitating" in note]
    assert_same_run(whole, parts.resume(290).resume(400))
    assert_same_run(whole, whole.fork("again", 100).resume(400))
    assert whole.episodes()["length"].sum() == 400
    (note,) = (note for note in whole.notes if "rule" in note or "inexact" in note)
    assert note.startswith("The first 250 steps went to imitating the rule shaky.")


def test_environments_in_other_processes_give_the_same_run():
    states = []
    for processes in (1, 2):
        trained = trainer("pg", delayed, toy("Walk"), num_envs=2, env_processes=processes, imitate_steps=40)
        trained.advance(60)
        states.append(trained.agent.state())
        trained.close()
    np.testing.assert_equal(*states)


def test_each_environment_has_its_own_copy_of_a_notebook_s_rule(tmp_path):
    seen = []

    def counting(observation):
        seen.append(1)
        return len(seen) % 2

    settings = {"imitate_steps": 50, "num_envs": 2, "epsilon_final": 0.0, "eval_every": 0}
    memory = train(tmp_path, "nec", 50, settings=settings, start_from=counting).memory()
    assert len(seen) == 1 + 25  # It was tried once, and played an episode as a reference.
    assert memory.sort_values("id")["action"].tolist()[:8] == [0, 0, 1, 1] * 2


@pytest.mark.parametrize(
    ("action", "message"),
    [("1 / 0", r"raised ZeroDivisionError.*rules.py"), ("7", "returned 7, which is not in"), ("None", "returned None")],
)
def test_a_rule_that_fails_is_named_and_can_be_mended(tmp_path, action, message):
    (file := tmp_path / "rules.py").write_text(BREAKS.format(action))
    with pytest.raises(RlvizError, match=f"at step 130. The rule to start from failed. .*{message}.*mend the rule"):
        train(tmp_path, "pg", 200, settings={"eval_every": 0}, start_from=f"{file}:rule", name="run")
    run = rlviz.open_run(tmp_path / "run")
    assert (run.step, len(run.episodes())) == (130, 5)
    file.write_text("def rule(observation):\n    return 0\n")
    assert run.resume(200).status == "finished"
    assert "The rule rule has been edited. The run imitates it as it is now from step 130." in run.notes


def test_an_action_that_the_mask_forbids_is_refused():
    trained = trainer("pg", ragged, arguments={"space": "ragged", "masked": True})
    trained.advance(400)
    assert trained.step < 400
    assert str(trained.context.failure).endswith("which the action mask forbids.")


def test_the_imitation_can_be_ended_early_but_not_begun_again(tmp_path):
    run = train(tmp_path, "pg", 50, settings={"eval_every": 0}, start_from=f"{__file__}:homeward")
    run.set(imitate_steps=0)
    assert run.resume(100).settings["imitate_steps"] == 51
    assert RunFolder(run.path).load_checkpoint().tree["trainer"]["agent"]["imitation"] is None
    run.set(imitate_steps=500)
    assert run.resume(110).settings["imitate_steps"] == 51
    assert "has left its rule for good" in run.notes[-1]


def test_imitate_steps_is_refused_without_a_rule():
    with pytest.raises(RlvizError, match="needs a rule to imitate"):
        make_config("nec", FOLLOW, settings={"imitate_steps": 10})
