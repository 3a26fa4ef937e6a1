"""The callback's scores are those that the evaluator gives our own agents."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from action_envs import Follow
from game_envs import AGENT_STEPS, SCORE, Dice, Seasons, clean_rl, counted_by_life, monitored, own_wrapper, uncounted
from market import Market, always
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor

import rlviz
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.treefile import read_tree
from rlviz.sb3 import RlvizCallback
from rlviz.training.evaluation.episodes import evaluation_seeds


def small(seed=0):
    return {"seed": seed, "device": "cpu", "policy_kwargs": {"net_arch": [8]}}


def learn(tmp_path, env, eval_env, steps=60, *others, **options):
    callback = RlvizCallback(runs=tmp_path, eval_env=eval_env, **{"eval_every": steps // 2} | options)
    model = A2C("MlpPolicy", env, **small()).learn(steps, [*others, callback])
    return model, callback.run, RunFolder(callback.run.path).state()


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
@pytest.mark.parametrize(
    "make",
    [
        monitored,
        clean_rl,
        own_wrapper,
        lambda: DummyVecEnv([own_wrapper]),
        lambda: DummyVecEnv([monitored] * 2),
        lambda: DummyVecEnv([clean_rl]),
        lambda: DummyVecEnv([uncounted]),
        lambda: DummyVecEnv([counted_by_life]),
        lambda: VecFrameStack(VecMonitor(DummyVecEnv([monitored])), 2),
        pytest.param(lambda: SubprocVecEnv([monitored], "fork"), marks=pytest.mark.posix),
        pytest.param(lambda: VecMonitor(SubprocVecEnv([counted_by_life], "fork")), marks=pytest.mark.posix),
    ],
)
def test_every_score_is_that_of_a_whole_game(tmp_path, make):
    env, eval_env = make(), make()
    _, run, state = learn(tmp_path, env, eval_env, references={"idle": lambda observation: 0})
    env.close(), eval_env.close()
    scores = [state.score, state.latest_score, *state.reference_scores.values()]
    assert len(scores) == 4
    assert {one for score in scores for one in score.returns} == {SCORE} == {*run.episodes()["return"]}
    assert state.score.steps == AGENT_STEPS * len(state.score.returns)


@pytest.mark.parametrize("make", [monitored, lambda: DummyVecEnv([monitored]), lambda: DummyVecEnv([own_wrapper])])
def test_a_game_that_is_cut_has_its_own_score_so_far(tmp_path, monkeypatch, make):
    monkeypatch.setattr("rlviz.sb3.environment.GAME_CUT", 7)
    score = learn(tmp_path, make(), make())[2].score
    assert ({*score.returns}, score.cut) == ({80}, len(score.returns))


def test_a_time_limit_of_an_unregistered_environment_is_not_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr("rlviz.sb3.environment.ENDLESS_CUT", 7)
    score = learn(tmp_path, Dice(), DummyVecEnv([lambda: gym.wrappers.TimeLimit(Dice(), 12)]))[2].score
    assert (score.steps, score.cut) == (12 * len(score.returns), 0)


def test_on_atari_the_score_is_the_monitor_s_whole_game(tmp_path, monkeypatch):
    monkeypatch.setattr("rlviz.envs.random_play.MOST_EPISODES", 3)
    gym.register_envs(pytest.importorskip("ale_py"))

    def make():
        short = {"max_num_frames_per_episode": 1_200}
        return make_atari_env("SpaceInvadersNoFrameskip-v4", wrapper_kwargs={"screen_size": 8}, env_kwargs=short)

    eval_env = make()
    _, _, state = learn(tmp_path, make(), eval_env, 10, eval_every=20)
    games = eval_env.env_method("get_episode_rewards")[0]
    random = state.reference_scores["random"]
    assert games[-7:] == [*random.returns, *state.score.returns, *state.paired_random.returns]
    assert (random.mean > 30, random.info["info/lives/last"] < 3) == (True, True)  # Clipped rewards sum to a few.


@pytest.mark.parametrize("name", ["MountainCarContinuous-v0", "Taxi-v4"])
def test_random_play_has_one_figure_in_our_runs_under_the_callback_and_in_the_check(tmp_path, name):
    ours = [rlviz.train("pg", name, 10, seed, {"eval_every": 0}, runs=tmp_path) for seed in (0, 1)]
    states = [*(RunFolder(run.path).state() for run in ours), learn(tmp_path, name, name, 10, eval_every=20)[2]]
    first, *others = (state.reference_scores["random"] for state in states)
    assert [one.returns for one in others] == [first.returns] * 2
    assert rlviz.check(name).attrs["random_play"]["return"]["mean"] == pytest.approx(first.mean)
    assert "±" in str(first)
    if name.startswith("Mountain"):  # Each step costs 0.1 × action², and a uniform action's square averages a third.
        assert np.median(first.returns) == pytest.approx(-999 * 0.1 / 3, abs=1)


def test_a_short_run_plays_enough_episodes_to_quote_an_error_and_has_frames(tmp_path):
    callback = RlvizCallback(runs=tmp_path, eval_env="Pendulum-v1", eval_every=5_000)
    SAC("MlpPolicy", "Pendulum-v1", learning_starts=9_999, buffer_size=99, **small()).learn(2_000, callback)
    folder = RunFolder(callback.run.path)
    assert "(standard error) over 10 episodes" in str(folder.state().score)
    assert len(read_tree(folder.episode_paths["latest"])["frame_ends"]) > 1


def test_too_few_episodes_get_no_error(tmp_path):
    score = learn(tmp_path, Dice(100), Dice(100), 100)[2].score
    assert str(score) == f"{score.mean:.6g} over only 2 episodes"


class Prefers(BaseCallback):
    """Makes the policy choose one action in the first half of training, and the other in the second."""

    def __init__(self, first):
        super().__init__()
        self.first = first

    def _on_step(self):
        action = self.first if self.num_timesteps <= 100 else 1 - self.first
        with torch.no_grad():
            self.model.policy.action_net.bias[:] = 50 * torch.eye(2)[action]
        return True


def test_a_saved_best_model_that_luck_chose_gives_way_to_a_better_last_one(tmp_path):
    def season(seed):
        (env := Seasons()).reset(seed=seed)
        return env.season

    # The one periodic episode is of the season that favours action 1, which is the worse action overall.
    lucky = next(seed for seed in range(99) if season(evaluation_seeds(seed, "evaluation", 1)[0]) == 0)
    callback = RlvizCallback(runs=tmp_path, eval_env=Seasons(), eval_every=100, eval_episodes=1)
    A2C("MlpPolicy", Monitor(Seasons()), **small(lucky)).learn(200, [Prefers(1), callback])
    assert RunFolder(callback.run.path).log.signal("eval_return") == [(100, 1), (200, 0)]
    assert A2C.load(callback.run.path / "best_model.zip").predict(np.zeros(1), deterministic=True)[0] == 0


def test_a_best_model_that_holds_up_is_kept_and_the_model_is_left_as_it_was(tmp_path):
    class Paying(Seasons):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(action), *rest

    model, run, state = learn(tmp_path, Paying(), Paying(), 200, Prefers(1))
    assert (state.best_score.mean, state.score.mean) == (1, 0)
    assert A2C.load(run.path / "best_model.zip").predict(np.zeros(1), deterministic=True)[0] == 1
    plain = A2C("MlpPolicy", Paying(), **small()).learn(200, Prefers(1))
    torch.testing.assert_close(model.policy.state_dict(), plain.policy.state_dict(), rtol=0, atol=0)


def test_a_reference_with_an_impossible_action_is_named_and_can_be_mended(tmp_path):
    model, options = PPO("MlpPolicy", Dice(5), n_steps=8, batch_size=8, **small()), {"runs": tmp_path, "name": "run"}
    with pytest.warns(UserWarning, match=r"returned 7, which is not in Discrete\(2\)"):
        model.learn(8, RlvizCallback(eval_env=Dice(5), references={"rule": lambda observation: 7}, **options))
    mended = RlvizCallback(eval_env=Dice(5), references={"rule": lambda observation: 1}, **options)
    model.learn(8, mended, reset_num_timesteps=False)
    assert "rule" in RunFolder(mended.run.path).state().reference_scores
    assert not [note for note in mended.run.notes if "rule" in note]


@pytest.mark.parametrize("space", ["box", "binary", "wide"])
def test_an_action_of_several_dimensions_is_recorded_and_explained_in_each(tmp_path, space):
    model, run, _ = learn(tmp_path, Follow(space), Follow(space))
    folder = RunFolder(run.path)
    episode, actions = read_tree(folder.episode_paths["latest"]), folder.spaces.action_space
    played = model.predict(episode["observations"], deterministic=True)[0]
    assert actions.numbers(episode["actions"]) == pytest.approx(played, rel=1e-4)
    kept = episode["attributions"]["dimensions"]
    if space == "box":
        assert [one["amount"][0] for one in kept] == pytest.approx(played[0], rel=1e-4, abs=1e-3)
    else:
        assert actions.best(episode["reasons"]["probabilities"], episode["masks"]).tolist() == played.tolist()
        assert [one["action"][0] for one in kept] == actions.places(episode["actions"][0]).tolist()


def test_the_callback_plays_a_test_environment_and_chooses_nothing_by_it(tmp_path):
    _, run, state = learn(tmp_path, Market(), Market(), test_env=Market("test"), references={"always": always})
    assert state.test.final
    assert max(state.test.references["always"].returns) < -28 < min(state.final_scores["always"].returns)
    assert (run.metrics()["name"] == "test_return").sum() == 2
    assert state.best_score == learn(tmp_path, Market(), Market())[2].best_score
    with pytest.raises(rlviz.RlvizError, match="test_env has"):
        learn(tmp_path, Market(), Market(), test_env="CartPole-v1")
