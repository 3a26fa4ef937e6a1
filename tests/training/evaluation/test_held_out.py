"""The test environment: everyone plays the same episodes of it, and nothing is chosen by it."""

import numpy as np
import pytest
from market import HOURS, always, market, thrifty
from run_kit import assert_same_run, train

from rlviz import RlvizError
from rlviz.core.config.text import parse_pairs
from rlviz.figures.reports.run_report import run_report
from rlviz.runs.store.folder import RunFolder
from rlviz.training.evaluation.episodes import evaluation_seeds
from rlviz.training.stored import StoredAgent

TEST = {"split": "test"}


def with_test(runs, name="Market", steps=200, settings=None, **options):
    return train(runs, "dqn", steps, market(name), settings, **{"test_env_kwargs": TEST} | options)


def state_of(run):
    return RunFolder(run.path).state()


def values(run, name):
    return run.metrics().query("name == @name")["value"].tolist()


def test_the_agent_and_its_references_play_the_same_episodes_of_the_test(tmp_path):
    still = {"learning_rate": 0.0, "standardize": False, "final_episodes": 4}
    policy = train(tmp_path, "dqn", 200, market(), still).policy()
    run = with_test(tmp_path, settings=still, references={"itself": policy.act, "always": always})
    assert len(values(run, "test_return")) == 2
    assert values(run, "test/reference/itself") == values(run, "test_return")
    test = state_of(run).test
    assert (test.final, test.step, len(test.references["random"].returns)) == (True, 200, 4)
    assert values(run, "test/reference/always")[-1] == test.references["always"].mean < -3.5 * HOURS
    assert run.diagnose().attrs["verdict"].startswith("On the test environment")


@pytest.mark.parametrize("name", ["Market", "InTurn", "normalized"])
def test_a_test_changes_nothing_in_training_nor_which_checkpoint_is_best(tmp_path, name):
    runs = with_test(tmp_path, name), train(tmp_path, "dqn", 200, market(name))
    np.testing.assert_equal(*(RunFolder(run.path).load_checkpoint().tree["trainer"] for run in runs))
    assert state_of(runs[0]).best_score == state_of(runs[1]).best_score
    assert values(runs[0], "eval_return") == values(runs[1], "eval_return")


def test_a_resumed_run_has_the_same_test_scores(tmp_path):
    rule = {"references": {"rule": market("thrifty")}}
    whole, parts = with_test(tmp_path, steps=300, **rule), with_test(tmp_path, steps=100, **rule).resume(300)
    assert_same_run(whole, parts)
    assert state_of(whole).test == state_of(parts).test


@pytest.mark.parametrize("name", ["Shuffled", "InTurn", "Weekly"])
def test_neither_training_s_data_nor_its_place_in_them_reaches_the_test(tmp_path, name):
    run = with_test(tmp_path, name, references={"always": always})
    assert max(state_of(run).test.references["always"].returns) < -3.5 * HOURS
    assert run.evaluate(2, policy=always, env_kwargs=TEST).max() < -3.5 * HOURS


@pytest.mark.parametrize("name", ["Centred", "Pooled", "normalized"])
def test_the_test_is_scaled_by_training_s_statistics(tmp_path, name):
    episode = StoredAgent(RunFolder(with_test(tmp_path, name).path)).record(0, origin={"test": True, "earlier": []})
    assert episode["observations"].min() > 3


def test_a_row_that_runs_on_starts_at_the_test_s_own_beginning(tmp_path):
    runs = [with_test(tmp_path, "Walking", steps, references={"always": always}) for steps in (104, 112)]
    one, other = (state_of(run).test.references["always"].returns for run in runs)
    assert one == other
    assert one[0] > one[1]


def test_no_episodes_are_said_to_be_won_where_the_two_played_different_ones(tmp_path):
    verdict = with_test(tmp_path, "Unseeded", settings={"final_episodes": 5}, references={"always": always}).diagnose()
    assert "played different episodes" in verdict.attrs["verdict"]
    assert "wins" not in verdict.attrs["verdict"]


def test_a_date_is_passed_on_as_it_was_typed():
    typed = ["start=2024-04-01", "at=2024-04-01 06:00:00", "days=[2024-04-01]"]
    assert parse_pairs(typed) == {"start": "2024-04-01", "at": "2024-04-01 06:00:00", "days": ["2024-04-01"]}


@pytest.mark.parametrize("name", ["InTurn", "Walking"])
def test_an_episode_of_the_test_can_be_played_again_even_where_its_seed_does_not_choose_it(tmp_path, name):
    run = with_test(tmp_path, name, settings={"final_episodes": 3}, references={"always": market("always")})
    test = state_of(run).test
    *earlier, seed = evaluation_seeds(0, test.series, 3)
    episode = StoredAgent(RunFolder(run.path)).record(seed, market("always"), {"test": True, "earlier": earlier})
    assert episode["return"] == test.references["always"].returns[2] != test.references["always"].returns[1]


def test_a_reference_that_is_added_or_removed_afterwards_is_so_on_the_test_too(tmp_path):
    early, late = with_test(tmp_path, references={"thrifty": thrifty}), with_test(tmp_path)
    StoredAgent(RunFolder(late.path)).add_reference(market("thrifty"))
    assert state_of(late).test == state_of(early).test
    RunFolder(late.path).remove_reference("thrifty")
    assert list(state_of(late).test.references) == ["random"]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("Market", {"test_env_kwargs": {"splitt": "test"}}, "Cannot use the test environment.*splitt"),
        ("Market", {"test_env": "CartPole-v1", "test_env_kwargs": {}}, "test environment.*observation space"),
        ("Overwritten", {}, "could train on the test's data"),
        ("UnseededAndOverwritten", {}, "could train on the test's data"),
        ("Market", {"settings": {"eval_every": 0}}, "eval_every above 0"),
    ],
)
def test_a_test_that_cannot_work_is_refused_before_there_is_a_run(tmp_path, name, options, cause):
    with pytest.raises(RlvizError, match=cause):
        with_test(tmp_path, name, **options)
    assert not list(tmp_path.glob("*/run.db"))


def test_a_test_that_is_the_training_task_gets_a_note(tmp_path):
    def noted(run):
        return any("same task as the training one" in note for note in state_of(run).notes)

    assert noted(with_test(tmp_path, steps=10, test_env_kwargs={"split": "train"}))
    assert not noted(with_test(tmp_path, steps=10))


def test_training_goes_on_if_the_test_crashes(tmp_path):
    state = state_of(run := with_test(tmp_path, test_env_kwargs={"fails_at": 5}))
    assert run.diagnose().attrs["verdict"].startswith("The test environment could not be played.")
    assert (state.status, state.test) == ("finished", None)
    assert sum("test environment could not be played" in note and "no such day" in note for note in state.notes) == 1


def test_eval_takes_changed_arguments_and_shows_a_level_as_its_mean(shell, tmp_path):
    run = train(tmp_path, "dqn", 100, market(), env_kwargs={"fee": 2})
    code, printed = shell("eval", run.path, "--policy", market("always"), "--env-arg", "split=test")
    assert code == 0
    assert all(text in printed for text in ["20 (mean)", "16 (sum)", "1 (sum)", "Mean return -4"])
    assert "not be those of the task" not in printed


def test_the_report_opens_with_the_lead_and_folds_the_default_settings(tmp_path):
    run = with_test(tmp_path, references={"rule": always}, settings={"final_episodes": 12})
    page = run_report(RunFolder(run.path)).decode().partition("<main>")[2].partition("</main>")[0]
    parts = ["rule, on the test", "95% interval</td>", "lead from margin", "Curves", "mean of info/warmth</td><td>20<"]
    parts += ["test environment&#x27;s split", ">final_episodes<", "<details>", ">gamma<"]
    assert page.index("<details>") < page.index(">advantage_learning<")
    assert [page.index(part) for part in parts] == sorted(page.index(part) for part in parts)
