"""Tracing DQN's decisions to transitions, and forgetting those."""

import numpy as np
import pytest
from run_kit import train
from toy_envs import toy

import rlviz
from rlviz import RlvizError
from rlviz.agents.registry import make_config
from rlviz.agents.report import answer
from rlviz.training.trainer import Trainer
from rlviz.ui.guided.takes import Take


def trainer(steps, env="CartPole-v1", device="cpu", **settings):
    made = Trainer(make_config("dqn", env, settings={"hidden": [8], "warmup": 20} | settings), device)
    made.advance(steps)
    return made


def test_a_glitch_is_traced_and_forgetting_it_mends_the_habit(tmp_path):
    config = Take("glitch", 0).config("dqn")
    options = {"settings": config.settings | {"record": "episodes"}, "env_kwargs": config.env_kwargs, "runs": tmp_path}
    run = rlviz.train("dqn", config.env, 3_000, preset="default", **options)
    told = run.explain(4)
    assert run.act(4) == 1
    assert told.columns.tolist() == ["id", "action", "reward", "influence"]
    assert told["influence"].is_monotonic_decreasing
    assert set(told["id"]) == set(run.replay()["id"])
    assert (told["reward"] == 100).tolist() == [True] * 30 + [False] * (len(told) - 30)
    assert (
        run.transition(told["id"][0]).items()
        >= {"observation": 4, "action": 1, "reward": 100, "terminal": True}.items()
    )
    run.forget(told["id"][:30])
    assert run.resume(5_000).evaluate(1).tolist() == [1]
    assert run.replay()["reward"].max() == 1


def test_influence_is_the_change_that_a_refit_of_the_last_layer_would_make(device):
    agent = trainer(200, device=device, n_step=1, advantage_learning=0.0).agent
    rows, network, observation = agent.replay.rows, agent.greedy_network, np.float32([0, 0.1, 0.02, -0.3])
    seen = np.vstack([agent.store[rows["observation"]], observation])
    hidden = network.body(network.features(agent.context.tensor(seen))).numpy(force=True)
    *hidden, asked = np.pad(hidden, [(0, 0), (0, 1)], constant_values=1).astype(float)
    q, ahead = network.infer(seen[:-1]), network.infer(agent.store[rows["next_observation"]]).max(1)
    errors = rows["rewards"] + rows["discount"] * ahead - q[np.arange(len(q)), rows["action"]]
    told = answer(agent, "explain", {"observation": observation, "mask": np.ones(2, bool), "pair": [1, 0]})["table"]
    for action, sign in (1, 1), (0, -1):
        own = np.array(hidden)[rows["action"] == action]
        ridge = np.sqrt(np.square(own).sum(0).mean()) * np.eye(own.shape[1])
        fitted = np.linalg.lstsq(np.vstack([own, ridge]), np.r_[errors[rows["action"] == action], 0 * asked])[0]
        assert told["influence"][told["action"] == action].sum() == pytest.approx(sign * asked @ fitted, rel=1e-3)


@pytest.mark.parametrize("num_envs", [1, 3])
def test_no_n_step_sum_keeps_a_forgotten_reward(num_envs):
    agent = trainer(300, "Pendulum-v1", num_envs=num_envs, replay_capacity=200, cut_on_explore=False, gamma=0.5).agent
    replay, doomed = agent.replay, np.array([150, 151, 153, 200])
    replay.forget(doomed, 0.5)
    for slot in replay.held():
        slots, t = replay.episode_of(slot, 400)
        row, summed = replay.rows[slot], slots[t : t + replay.rows["span"][slot]]
        assert not replay.rows["forgotten"][summed].any()
        if len(summed) == row["span"]:
            assert row["rewards"] == pytest.approx(
                replay.rows["reward"][summed] @ 0.5 ** np.arange(len(summed)), rel=1e-5
            )
            assert row["discount"] == 0.5 ** len(summed)
        if t + row["span"] < len(slots):
            assert row["next_observation"] == replay.rows["observation"][slots[t + row["span"]]]
    assert (replay.rows["span"][replay.held()] < 5).sum() >= 8


def test_a_forget_keeps_the_resume_exact_and_asking_changes_nothing(tmp_path):
    whole, parted = (train(tmp_path, "dqn", 100, name=name) for name in ("whole", "parted"))
    observation = whole.transition(50)["observation"]
    for run in whole, parted:
        run.forget([40, 41, 70])
    whole.resume(300)
    parted.resume(110).explain(observation)
    parted.attribute(observation)
    assert not {40, 41, 70} & set(parted.replay()["id"])
    with pytest.raises(RlvizError, match="overwritten or forgotten"):
        parted.forget([41])
    with pytest.raises(RlvizError, match="none with that id"):
        parted.transition(10**6)
    parted.resume(300)
    np.testing.assert_equal(whole.weights(), parted.weights())


@pytest.mark.parametrize("agent", ["nec", "dqn", "pg"])
def test_a_live_agent_is_the_same_after_any_question(agent):
    asked = Trainer(make_config(agent, toy("Walk"), settings={"hidden": [8]}))
    asked.advance(600)
    before, given = asked.state(), {"observation": asked.envs.observations[0], "mask": asked.envs.masks[0]}
    for question in ["decide", "attribute", *["explain"] * (agent != "pg")]:
        assert answer(
            asked.agent, question, given | ({"met": asked.envs.observations} if question == "attribute" else {})
        )
    np.testing.assert_equal(asked.state(), before)


def test_training_goes_on_after_everything_is_forgotten():
    made = trainer(100)
    made.change("forget", list(range(100)))
    with pytest.raises(RlvizError, match="replay is empty"):
        answer(made.agent, "explain", {"observation": made.envs.observations[0], "mask": made.envs.masks[0]})
    assert not len(answer(made.agent, "snapshot", {})["table"]["id"])
    updates = made.agent.learner.updates
    made.advance(50)
    assert made.agent.learner.updates > updates
