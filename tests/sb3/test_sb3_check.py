"""The environment check on the callback's `eval_env`."""

from functools import partial

import gymnasium as gym
import pytest
import torch
from dryer import Dryer
from stable_baselines3 import A2C
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from rlviz.runs.store.folder import RunFolder
from rlviz.sb3 import RlvizCallback


def model_of(env):
    return A2C("MlpPolicy", env, seed=0, device="cpu", n_steps=100, policy_kwargs={"net_arch": [8]})


def learn(tmp_path, make, steps=800):
    callback = RlvizCallback(runs=tmp_path, eval_env=(eval_env := make()), eval_every=steps // 2, eval_episodes=1)
    model = model_of(make()).learn(steps, callback)
    return model, callback.run, eval_env


@pytest.mark.parametrize("mistake", [None, "stale_observation"])
@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(lambda make: Monitor(make()), id="plain"),
        pytest.param(lambda make: VecNormalize(DummyVecEnv([make] * 2)), id="normalized"),
        pytest.param(lambda make: SubprocVecEnv([make], "fork"), id="subprocess", marks=pytest.mark.posix),
    ],
)
def test_a_mistake_in_eval_env_reaches_the_doctor(tmp_path, wrap, mistake):
    _, run, _ = learn(tmp_path, lambda: wrap(partial(Dryer, mistake)))
    assert list(RunFolder(run.path).state().checked) == [mistake] * bool(mistake)
    assert ("stale_observation" in run.diagnose()["code"].tolist()) == bool(mistake)


def test_the_check_sees_the_frames_that_the_model_is_given(tmp_path):
    _, run, _ = learn(tmp_path, lambda: VecFrameStack(DummyVecEnv([partial(Dryer, "duplicate_feature")]), 2))
    assert "observation[3] = observation[4]" in RunFolder(run.path).state().checked["duplicate_feature"]


def test_it_changes_neither_training_nor_a_wrapper_of_eval_env(tmp_path):
    def make():
        return gym.wrappers.NormalizeObservation(Dryer())

    model, run, eval_env = learn(tmp_path, make, 400)
    alone = model_of(make()).learn(400)
    assert all(map(torch.equal, model.policy.parameters(), alone.policy.parameters()))
    assert eval_env.update_running_mean
    assert set(RunFolder(run.path).state().step_lines) == {"agent", "random"}
