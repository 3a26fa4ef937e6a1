import numpy as np
import pytest
from depot import DEPOT

import rlviz
from rlviz.store.checkpoints import FEWEST, CheckpointDir
from rlviz.store.folder import RunFolder

QUICK = {"hidden": [16], "warmup": 20, "train_every": 1, "batch_size": 16, "epsilon_steps": 100, "average_updates": 0}
QUICK |= {"gamma": 0.0, "learning_rate": 0.01, "eval_every": 60, "checkpoint_every": 0, "final_episodes": 20}


@pytest.fixture(scope="module")
def wrecked(tmp_path_factory):
    """It learns, and is then made to forget."""
    run = rlviz.train("dqn", DEPOT, 300, settings=QUICK, runs=tmp_path_factory.mktemp("runs"))
    run.set(learning_rate=10.0)
    return run.resume(600)


def best_step(run):
    evaluations = run.metrics().query("name == 'eval_return' and step < 600")
    return evaluations.sort_values(["value", "step"])["step"].iloc[-1]


def test_the_best_is_kept_for_eval_policy_and_fork(wrecked):
    assert wrecked.evaluate(20, at="best").mean() > wrecked.evaluate(20).mean() + 8
    assert [wrecked.policy(at="best").act([demand, 1]) for demand in range(3)] == [0, 1, 2]
    fork = wrecked.fork("from-best", at="best")
    assert best_step(wrecked) <= fork.step <= 300
    np.testing.assert_equal(fork.evaluate(3), wrecked.evaluate(3, at=fork.step))


def test_its_score_comes_from_fresh_episodes_and_the_doctor_says_that_it_fell(wrecked):
    state = RunFolder(wrecked.path).state()
    assert len(state.best_score.returns) == 20
    assert state.best_score.mean not in wrecked.metrics().query("name == 'eval_return'")["value"].tolist()
    assert state.best_score.mean == pytest.approx(wrecked.evaluate(100, at="best").mean(), abs=4)
    assert "fell_back" in wrecked.diagnose()["code"].tolist()


def test_the_commands_take_it(wrecked, shell):
    step = wrecked.fork("for-its-step", at="best").step
    assert f"that of step {step}" in shell("eval", wrecked.path, "--at", "best")[1]
    assert f"Forked at step {step}" in shell("fork", wrecked.path, "--at", "best", "--name", "by-command")[1]
    assert shell("eval", wrecked.path, "--at", "bets") == (2, "Error: at must be a step or 'best', not 'bets'.\n")


def test_thinning_never_takes_it(tmp_path):
    checkpoints = CheckpointDir(tmp_path / "checkpoints")
    for step in 0, 1, 2, 3, *range(100, 1_000, 100):
        checkpoints.put(step, 0, {"step": step})
    checkpoints.thin(most=1, budget=0, favoured=range(100, 1_000), best=2)
    steps = [file.step for file in checkpoints.files()]
    assert (len(steps), 2 in steps) == (FEWEST, True)


def test_a_run_that_was_never_evaluated_has_none(tmp_path):
    run = rlviz.train("pg", DEPOT, 20, settings={"eval_every": 0}, runs=tmp_path)
    with pytest.raises(rlviz.RlvizError, match="no evaluated checkpoint"):
        run.policy(at="best")
