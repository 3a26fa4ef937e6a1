import numpy as np
import pytest
from run_kit import assert_same_run, train
from toy_envs import toy

from rlviz import RlvizError
from rlviz.agents.nec.report import NECReport
from rlviz.agents.registry import make_config
from rlviz.training.trainer import Trainer

SOON = {"critic_from": 100, "consolidate_every": 100, "critic_hidden": [16], "warmup": 20}


def nec(env, steps=0, device="cpu", **settings):
    trainer = Trainer(make_config("nec", env, settings=settings), device)
    trainer.advance(steps)
    return trainer


@pytest.mark.parametrize(
    ("env", "joins"),
    [("CartPole-v1", 10_000), ("Taxi-v4", 0), ("rlviz/Maze-v0", 0), ("benchmarks/catch.py:Catch", 0)],
)
def test_only_continuous_observations_get_a_critic(env, joins):
    assert nec(env).settings.critic_from == joins


def test_a_critic_is_refused_where_actions_are_masked():
    with pytest.raises(RlvizError, match="without an action mask"):
        nec("Taxi-v4", critic_from=100)


def test_the_critic_changes_nothing_until_it_joins():
    alone, beside = (nec(toy("Walk"), 199, **SOON | {"critic_from": step}).agent.memory for step in (0, 100))
    rows = alone.metadata.rows()
    np.testing.assert_allclose(alone.dnd.values_at(rows), beside.dnd.values_at(rows), rtol=1e-4)
    assert not beside.follows_critic


def test_then_an_entry_holds_its_reward_and_the_critic_s_value_of_what_followed(device):
    memory = nec(toy("Walk"), 250, device, **SOON, gamma=0.5).agent.memory
    outcomes = memory.outcomes.merged(memory.metadata.ids)
    ahead = memory.encode(memory.store[outcomes["successor"]])[1]
    assert ahead.any()
    expected = outcomes["rewards"] + 0.5 * ~outcomes["terminal"] * ahead
    np.testing.assert_allclose(memory.dnd.values_at(outcomes["row"]), expected, rtol=1e-4, atol=1e-6)


def test_a_decision_still_splits_into_its_neighbours_and_the_memory_alone_makes_it():
    trainer = nec(toy("Walk"), 250, **SOON)
    memory, observation = trainer.agent.memory, np.array([0.3, -0.2], np.float32)
    report, mask = NECReport(trainer.agent), trainer.envs.masks[0]
    near, q = report.explain(observation, mask)["table"], report.decide(observation, mask)["reasons"]["q"]
    np.testing.assert_allclose(np.bincount(near["action"], near["weight"] * near["value"]), q)
    row = np.flatnonzero(memory.metadata.ids == near["id"][0])
    here, there = memory.encode(np.stack([observation, memory.observations(row)[0]]))[1]
    assert near["value"][0] == pytest.approx(memory.dnd.values_at(row)[0] + here - there, abs=1e-5)
    trainer.change("forget", memory.metadata.ids[memory.metadata.rows()].tolist())
    assert np.ptp(memory.recall(observation[None]).q) == 0


def test_a_resume_is_exact_on_either_side_of_its_joining(tmp_path):
    whole = train(tmp_path, steps=300, settings=SOON)
    assert_same_run(whole, train(tmp_path, steps=130, settings=SOON).resume(230).resume(300))
    assert whole.weights()["critic.head.weight"].any()


@pytest.mark.parametrize(("env", "joins"), [("CartPole-v1", False), ("Acrobot-v1", True)])
def test_it_stays_out_where_only_survival_pays(env, joins):
    assert nec(env, 200, **SOON).agent.memory.follows_critic == joins
