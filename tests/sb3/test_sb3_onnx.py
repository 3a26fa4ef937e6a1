import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from rlviz import RlvizError
from rlviz.api.export import export_onnx
from rlviz.runs.store.folder import RunFolder
from rlviz.sb3 import RlvizCallback
from rlviz.sb3.environment import EvalEnv
from tests.sb3.test_sb3 import MODELS, Dial, Each, Parts, Shop, make

runtime = pytest.importorskip("onnxruntime")


class Valves(Dial):
    action_space = gym.spaces.Box(np.float32([0, -5]), np.float32([10, 1]))


class Switches(Dial):
    action_space = gym.spaces.MultiDiscrete([2, 3])


class Lamps(Dial):
    action_space = gym.spaces.MultiBinary(3)


def normalized(task, **options):
    return VecNormalize(DummyVecEnv([task]), clip_obs=2, **options)


CASES = {name: (name, MODELS[name][1], None) for name in MODELS if name not in ("a2c", "trpo", "tqc")} | {
    "squashed": ("sac", Valves, None),
    "clipped": ("ppo", Valves, lambda: normalized(Valves)),
    "multi-discrete": ("a2c", Switches, None),
    "multi-binary": ("a2c", Lamps, None),
    "normalized dict": ("dict", Parts, lambda: normalized(Parts, norm_obs_keys=["rest"])),
}


@pytest.mark.parametrize(("name", "task", "wrapped"), CASES.values(), ids=CASES)
def test_the_file_acts_as_predict_does_with_weights_that_came_after_the_trace(name, task, wrapped):
    from rlviz.sb3.exporting import OnnxPolicy

    model = make(name, (wrapped and wrapped()) or task()).learn(40)
    policy = OnnxPolicy(model, EvalEnv(task()).describe())
    model.learn(40)
    with torch.no_grad():
        for weights in model.policy.parameters():
            weights.add_(torch.randn_like(weights) * (0.05 if name == "pictures" else 0.5))
    session, space = runtime.InferenceSession(policy.content(model, 80)), task().observation_space
    space.seed(0)
    state, own, played = None, {"state": np.zeros((30, 16), np.float32)} if name == "recurrent" else {}, []
    for _ in range(3):
        rows = [space.sample() for _ in range(30)]
        seen = {key: np.array([row[key] for row in rows]) for key in space} if task is Parts else np.array(rows)
        masks = np.random.default_rng(0).permuted(np.tile([True, True, False], (30, 1)), axis=1)
        own |= {"mask": masks} if isinstance(model, MaskablePPO) else {}
        action, *after = session.run(None, (seen if task is Parts else {"observation": seen}) | own)
        own |= {"state": after[0]} if after else {}
        scaled = model.get_vec_normalize_env().normalize_obs(seen) if wrapped else seen
        given = {"action_masks": masks} if "mask" in own else {}
        expected, state = model.predict(scaled, state, deterministic=True, **given)
        np.testing.assert_allclose(action, expected, atol=1e-3)
        assert action.dtype == task.action_space.dtype
        played += action.tolist()
    assert len(np.unique(played)) > 1 or name == "pictures"


def test_export_gives_the_best_model_with_the_statistics_that_it_had(tmp_path):
    callback = RlvizCallback(runs=tmp_path, eval_env=Valves(), eval_every=20, eval_episodes=2)
    model = make("a2c", normalized(Valves))
    biases = {50: -2.0, 70: 0.5}  # It gets better, and then worse.
    model.learn(
        120, [callback, Each(lambda step: step in biases and model.policy.action_net.bias.data.fill_(biases[step]))]
    )
    folder, out = RunFolder(callback.run.path), tmp_path / "policy.onnx"
    step = export_onnx(folder, out, "best")
    assert step == 60
    assert any(note.endswith(f"from step {step}.") for note in folder.state().notes)
    seen = np.random.default_rng(0).uniform(0, 2, (20, 2)).astype(np.float32)
    scaled = VecNormalize.load(folder.path / "best_vecnormalize.pkl", DummyVecEnv([Valves])).normalize_obs(seen)
    expected = A2C.load(folder.path / "best_model.zip").predict(scaled, deterministic=True)[0]
    np.testing.assert_allclose(runtime.InferenceSession(out).run(None, {"observation": seen})[0], expected, atol=1e-5)
    with pytest.raises(RlvizError, match="only the best policy"):
        export_onnx(folder, tmp_path / "other.onnx", 100)
    with pytest.raises(RlvizError, match="already exists"):
        export_onnx(folder, out)
    (folder.path / "best_policy.onnx").write_text("damaged")
    with pytest.raises(RlvizError, match="Cannot read"):
        export_onnx(folder, tmp_path / "other.onnx")


class Branching(FlattenExtractor):
    def forward(self, observations):
        return observations * (2 if observations.sum() > 1 else 1)


def stacked():
    return VecFrameStack(normalized(Shop), 2)


@pytest.mark.parametrize(
    ("env", "eval_env", "extractor", "cause"),
    [
        (Shop, lambda: None, FlattenExtractor, "if it has an eval_env"),
        (Shop, Shop, Branching, "could not be written as ONNX"),
        (stacked, stacked, FlattenExtractor, "outside VecNormalize changes"),
    ],
)
def test_a_run_without_the_file_trains_to_its_end_and_says_why(tmp_path, env, eval_env, extractor, cause):
    callback = RlvizCallback(runs=tmp_path, eval_env=eval_env(), eval_every=20)
    A2C("MlpPolicy", env(), policy_kwargs={"features_extractor_class": extractor}).learn(40, callback)
    assert callback.run.status == "finished"
    with pytest.raises(RlvizError, match=cause):
        export_onnx(RunFolder(callback.run.path), tmp_path / "policy.onnx")
