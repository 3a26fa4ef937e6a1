"""What a user gets by default: the finding, its episode and the summary, in Python, the terminal and the report."""

import html

import numpy as np
import pytest
from reward_envs import Crane
from run_kit import ROOT, train
from toy_envs import toy

import rlviz
from rlviz.cli.doctor import print_diagnosis
from rlviz.figures.reports.run_report import run_report
from rlviz.runs.doctor.stored import diagnosis_of
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.treefile import read_tree

CRANE = f"{ROOT}/tests/reward_envs.py:Crane"
SETTINGS = {"hidden": [32], "warmup": 100, "eval_every": 1_000, "final_episodes": 10}


def lingering(runs, steps=2_000, **settings):
    arguments = {"env_kwargs": {"pay": "nearness", "prize": 1.0}, "settings": SETTINGS | settings, "runs": runs}
    return rlviz.train("dqn", CRANE, steps, **arguments)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return lingering(tmp_path_factory.mktemp("runs"))


def test_the_verdict_does_not_simply_praise_an_agent_that_lingers(run):
    found = run.diagnose()
    assert found["code"][0] == "pays_to_linger"
    assert found.attrs["verdict"].count("But its return may mislead: it earns by staying short of the goal.") == 1
    episode = read_tree(RunFolder(run.path).episode_paths["finding"])
    (first, last), (_, finish) = episode["finding"]["steps"], episode["finding"]["beside"]
    assert f"{episode['rewards'][first : last + 1].sum():.3g} in all" in found["message"][0]
    assert (finish["terminated"], finish["seed"]) == (True, episode["seed"])


def test_the_terminal_and_the_report_give_the_finding_and_the_summary(run, capsys):
    summary, folder = run.summarize(), RunFolder(run.path)
    print_diagnosis(folder)
    printed, report = " ".join(capsys.readouterr().out.split()), html.unescape(run_report(folder).decode())
    assert all(part in printed for part in ("pays_to_linger: From step", summary.sentences[0]))
    assert all(part in report for part in ("behind the finding", summary.verdict, summary.rules, summary.sentences[0]))


def test_another_size_is_fitted_without_changing_the_run(run, monkeypatch):
    monkeypatch.setattr("rlviz.training.behaviour.study.MOST_STEPS", 2_000)
    before = {path: path.read_bytes() for path in run.path.glob("*.safetensors")}
    summary = run.summarize(leaves=2)
    assert summary.leaves <= 2
    assert Crane().action_space.contains(summary.act(np.float32([0, 3])))
    assert {path: path.read_bytes() for path in run.path.glob("*.safetensors")} == before


@pytest.mark.parametrize("leaves", [1, 257, 2.5, "many"])
def test_a_bad_size_is_refused(run, leaves):
    with pytest.raises(rlviz.RlvizError, match="leaves"):
        run.summarize(leaves)


def test_a_fork_does_not_inherit_the_finding_or_the_summary(run):
    fork = run.fork("earlier", at=0)
    assert "pays_to_linger" not in fork.diagnose()["code"].tolist()
    assert not RunFolder(fork.path).summary_path.exists()


def test_a_run_is_studied_while_it_trains_and_that_does_not_change_it(run, tmp_path, monkeypatch):
    monkeypatch.setattr("rlviz.training.behaviour.study.FIRST_LOOK", 1_000)
    other = lingering(tmp_path, final_episodes=0)
    np.testing.assert_equal(other.weights(), run.weights())
    assert "may mislead: at step 1,000, it earns by staying" in other.diagnose().attrs["verdict"]


def test_an_error_in_the_study_does_not_fail_the_run(tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise rlviz.RlvizError("The rail broke.")

    monkeypatch.setattr("rlviz.training.behaviour.study.farming", fail)
    run = train(tmp_path, "dqn", 200, CRANE)
    print_diagnosis(RunFolder(run.path))
    assert run.status == "finished"
    assert any("The rail broke." in note for note in run.notes)
    assert "behaviour was not judged, since playing failed" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(("agent", "real"), [("nec", False), ("nec", True), ("dqn", True), ("pg", True)])
def test_every_agent_is_summarized(tmp_path, monkeypatch, agent, real):
    monkeypatch.setattr("rlviz.training.behaviour.study.MOST_STEPS", 300)
    summary = train(tmp_path, agent, 200, CRANE, env_kwargs={"real": real}).summarize(4)
    assert Crane(real=real).action_space.contains(summary.act([0.0, 4.0]))
    assert 0 <= summary.agreement <= 1
    assert len(summary.returns) == len(summary.agent_returns) >= 2


def test_a_stable_baselines3_run_is_read_and_summarized_after_its_program_has_ended(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    from rlviz.sb3 import RlvizCallback

    model = sb3.PPO("MlpPolicy", Crane("signed"), n_steps=256, n_epochs=1, seed=0)
    model.policy.action_net.bias.data[2] = 5  # It starts out sure of the action that the reward favours.
    callback = RlvizCallback(runs=tmp_path, eval_env=Crane("signed"))
    model.learn(2_048, callback=callback)
    run = rlviz.open_run(callback.run.path)
    assert "constant_policy" in run.diagnose()["code"].tolist()
    assert [run.summarize(leaves).act([0.0, 4.0]) for leaves in (2, 5, 8)] == [2, 2, 2]


def test_a_slow_environment_is_a_remark_and_a_refuted_mistake_is_dropped(run, capsys):
    folder = RunFolder(run.fork("slow").path)
    behaviour = {"step": run.step, "findings": {}, "refuted": ["pays_to_quit"], "unjudged": ""}
    checked = {"pays_to_quit": "It may.", "unseeded": "It is."}
    folder.log.update({"step_lines": {"slow": "Line 7 takes it."}, "behaviour": behaviour, "checked": checked})
    diagnosis = diagnosis_of(folder)
    assert [one.fault.code for one in diagnosis.findings] == ["unseeded", "slow_environment"]
    assert diagnosis.causes + diagnosis.remarks == diagnosis.findings
    print_diagnosis(folder)
    assert "slow_environment: Line 7 takes it. This is a remark, not a fault." in capsys.readouterr().out


def test_an_agent_on_pictures_gets_sentences_and_no_tree(tmp_path):
    run = train(tmp_path, "dqn", 100, toy("Shaped"), env_kwargs={"kind": "picture"})
    assert "What it has learned" in run_report(RunFolder(run.path)).decode()
    with pytest.raises(rlviz.RlvizError, match="needs features"):
        run.summarize()
