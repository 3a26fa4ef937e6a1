import json
import os
import re
import shlex
from contextlib import suppress

import numpy as np
import pytest
from depot import DEPOT, Depot
from scipy.stats import binomtest

import rlviz
from rlviz.agents.registry import AGENTS
from rlviz.core.downsampling import Curve
from rlviz.runs.doctor import Evidence, diagnose
from rlviz.runs.doctor.samples import Sample
from rlviz.runs.store.runs import find_run
from rlviz.runs.store.score import Score
from rlviz.ui.guided.takes import Take

NOISE = np.random.default_rng(0).normal(0, 5, 40)
NOISE -= NOISE.mean()


def score(mean, **info):
    return Score((mean + NOISE).tolist(), info=info)


def doctor(evaluations, settings=None, training=(), later=0, **known):
    """Evaluations come every 1,000 steps. Training episodes lie evenly over those steps and `later` more."""
    step = 1_000 * max(1, len(evaluations)) + later
    curves = {
        name: Curve().extended(np.linspace(0, end, len(values) + 1)[1:], values)
        for name, values, end in [("eval_return", evaluations, step - later), ("return", training, step)]
    }
    values = AGENTS["dqn"].settings().model_dump() | {"epsilon": 0.05} | (settings or {})
    latest = score(evaluations[-1]) if len(evaluations) else None
    known = {"references": {"random": score(20)}, "latest_score": latest} | known
    found = diagnose(
        Evidence(AGENTS["dqn"].description, step, values, lambda name: curves.get(name, Curve()), 2, **known)
    )
    return found.verdict.sentence, [finding.fault.code for finding in found.findings]


def test_the_verdict_gives_the_count_behind_each_clause():
    assert doctor([30, 50, 70, 90, 110, 130])[0] == (
        "With a return of 130 over 40 episodes, it is better than random play (20 over 40 episodes). "
        "It is still rising: it gained about 60 over its last 4 evaluations."
    )


@pytest.mark.parametrize(
    ("evaluations", "said", "codes"),
    [
        ([30, 90, 131, 129, 132, 130], "levelled off: its last 4 evaluations are all within 22.1 of their mean", []),
        ([30, 120, 130, 125, 45, 40], "has fallen from a mean return of 130 near step 3,000.", ["fell_back"]),
        ([22, 18, 21, 19, 23, 19], "no better than random play (20 over", ["no_better_than_random", "too_short"]),
        ([77, 120, 176], "It is too early to tell which way it is heading.", []),
        ([77, 150, 90, 176], "It is too early to tell which way it is heading.", []),
        ([176], "It is too early to tell which way it is heading.", []),
    ],
)
def test_a_trend_is_claimed_only_with_evidence_of_its_own(evaluations, said, codes):
    sentence, found = doctor(evaluations)
    assert said in sentence
    assert found == codes


@pytest.mark.parametrize(
    "known",
    [{"best_return": 500}, {"time_limit": 500, "references": {"random": Score([10, 20, 30] * 20, steps=1_200)}}],
    ids=["declared", "one for each step"],
)
def test_two_evaluations_at_the_maximum_are_level(known):
    rest = {"training": range(10, 400, 4), "latest_score": Score([500] * 3)}
    assert "levelled off at the task's maximum, 500" in doctor([100, 200, 300, 400, 500, 500], **known | rest)[0]
    assert "still rising" in doctor([100, 200, 300, 400, 500], **known | rest)[0]


@pytest.mark.parametrize(("final", "level"), [(485, True), (333, False)])
def test_a_level_curve_is_no_claim_where_the_final_score_lies_far_off_it(final, level):
    assert ("levelled off" in doctor([100, 480, 490, 488, 491, 489, 490], score=score(final))[0]) == level


def test_two_evaluations_at_a_maximum_that_is_not_declared_are_not_rising():
    assert "too early to tell which way" in doctor([*range(100, 500, 20), 500, 500], training=range(10, 400, 4))[0]


@pytest.mark.parametrize(("latest", "level"), [([1] * 3, False), ([1] * 20, True)])
def test_a_few_wins_in_a_row_are_not_yet_the_maximum(latest, level):
    known = {"references": {"random": Score([0, 1] * 50)}, "best_return": 1, "latest_score": Score(latest)}
    assert ("levelled off" in doctor([0, 1, 1], **known)[0]) == level


def test_what_cannot_be_told_is_said_to_be_unknown():
    assert doctor([25], score=Score([24, 26]), references={"random": Score([19, 21])}) == (
        "With a return of 25 over 2 episodes, it is too early to tell how it compares with random play (20 over 2 "
        "episodes). It is too early to tell which way it is heading.",
        [],
    )
    assert "too early to tell whether it is learning" in doctor([])[0]
    assert doctor([21], references={})[0].startswith("It has a return of 21 over 40 episodes. Random play's score is n")


def test_a_run_that_seems_not_to_learn_gets_its_leads_before_that_is_proved():
    sentence, codes = doctor([20], {"learning_rate": 1e-7}, score=Score([18, 22]))
    assert ("too early to tell how" in sentence, codes) == (True, ["unusual_setting", "too_short"])
    assert doctor([20], {"learning_rate": 1e-7}, latest_score=Score([18, 22]), live=True)[1] == []


def test_a_young_run_is_told_the_truth_but_has_no_fault():
    sentence, codes = doctor([19], is_mature=False)
    assert ("no better than random play" in sentence, codes) == (True, [])


def test_training_episodes_confirm_what_one_evaluation_suggests_but_never_overrule_it():
    sentence, _ = doctor([90], training=80 + NOISE, latest_score=Score([90]))
    assert "over its last 14 training episodes, it is better than random play" in sentence
    sentence, codes = doctor([10], training=80 + NOISE, score=score(10))
    assert ("no better" in sentence, codes) == (True, ["no_better_than_random", "greedy_is_stuck", "too_short"])


def test_episodes_that_all_missed_a_rare_penalty_are_not_better_than_random_play():
    references = {"random": Score([0] * 270 + [-50] * 30)}
    sentence, _ = doctor([0], score=Score([0] * 10, identical=True), references=references)
    assert "in one episode that repeated exactly 10 times, it is too early to tell" in sentence


@pytest.mark.parametrize(("episodes", "said"), [(10, "too early to tell how"), (100, "no better")])
def test_where_nothing_ever_pays_no_better_takes_many_episodes(episodes, said):
    assert said in doctor([0], score=Score([0] * episodes), references={"random": Score([0] * 300)})[0]


@pytest.mark.parametrize(("wins", "episodes"), [(1, 10), (7, 10), (10, 10), (1, 1), (50, 300)])
def test_for_wins_and_losses_the_bound_is_clopper_and_pearson_s(wins, episodes):
    sample = Sample.of([1] * wins + [0] * (episodes - wins))
    exact = binomtest(wins, episodes).proportion_ci(0.95)
    assert (sample.lower(0.025, 0), sample.upper(0.025, 1)) == pytest.approx(exact)


def test_a_small_steady_gap_to_a_reference_shows_since_they_play_the_same_episodes():
    references = {"random": score(20), "a": score(101), "b": score(99), "c": score(100), "d": Score([150, 40])}
    sentence, _ = doctor([100], score=score(100), references=references)
    assert re.findall(r"It is ([a-z ]+ \(\d+\)): its lead is (\S+) \(95%", sentence) == [
        ("behind a (101)", "-1"),
        ("ahead of b (99)", "+1"),
    ]
    assert re.search(r"It is even with c \(100\): its lead is 0, since it ties all \d+ episodes\.", sentence)
    assert "how it compares with d (95): its lead is +5.29, and it wins 50% of 2 episodes." in sentence


@pytest.mark.parametrize(("best", "fallen"), [(100, False), (250, True)])
def test_a_lucky_best_evaluation_is_no_fall_unless_fresh_episodes_bear_it_out(best, fallen):
    known = {"score": score(100), "best_score": score(best), "best_step": 3_000}
    assert ("fell_back" in doctor([30, 250, 255, 250, 100, 105, 100], **known)[1]) == fallen


SEASONS = np.random.default_rng(1).uniform(-60, 0, 600)
"""Returns that an episode's seed decides, whatever the policy does."""


def in_seasons(gains, *, paired=True):
    own = SEASONS[: len(gains)]
    known = {"score": Score((own + gains).tolist()), "references": {"random": Score(SEASONS[100:].tolist())}}
    return doctor([-30], paired_random=Score(own.tolist()) if paired else None, **known)


def test_a_gain_that_the_seasons_hide_shows_on_paired_episodes():
    sentence, codes = in_seasons(np.tile([2.0, 4.0], 50))
    assert "it is better than random play (" in sentence
    assert "over 500 episodes). It leads random play by 3 on 100 episodes that both played." in sentence
    assert codes == []


def test_without_paired_episodes_no_better_says_what_gain_it_could_have_missed():
    sentence, _ = in_seasons(np.ones(100), paired=False)
    assert "no better than random play" in sentence
    assert f"A gain of less than {SEASONS[100:].std(ddof=1) / 2:.3g} over random play could have been" in sentence


@pytest.mark.parametrize(
    ("gains", "said"),
    [([0] * 100, "no better"), ([1] * 5 + [0] * 95, "too early to tell how"), ([1] * 12 + [0] * 88, "is better")],
)
def test_a_few_paired_wins_among_ties_prove_neither_a_gain_nor_its_absence(gains, said):
    assert said in in_seasons(np.array(gains))[0]


def test_small_paired_wins_prove_nothing_where_a_rare_penalty_has_not_shown():
    known = {"score": Score([1] * 12), "references": {"random": Score([0] * 285 + [-50] * 15 + [2] * 30)}}
    assert "is better" not in doctor([1], paired_random=Score([0] * 12), **known)[0]


def test_an_earlier_evaluation_is_given_with_its_step_and_exploration_does_not_contradict_it():
    sentence, _ = doctor([100, 220], training=np.tile(25 + NOISE, 5), later=900)
    assert sentence.startswith("With a return of 220 over 40 episodes at step 2,000, it is better than random play")


def test_an_evaluation_is_left_out_once_later_training_episodes_contradict_it():
    sentence, _ = doctor([100, 220], training=[*np.tile(30 + NOISE, 5), *[9, 10] * 100], later=2_000)
    assert "training episodes, it is no better than random play" in sentence
    assert "Its last evaluation, 220 at step 2,000, is left out, because later training episodes contra" in sentence


def test_one_evaluation_at_the_start_does_not_stand_for_a_run_that_then_learned():
    training = [min(100, episode / 3) + (-1) ** episode for episode in range(1_000)]
    sentence, _ = doctor([0], training=training, later=999_000, latest_score=None, references={})
    assert sentence.startswith("It has a return of 100 over its last")
    assert "levelled off near 100" in sentence


def test_evaluations_that_ended_long_ago_give_no_trend():
    assert "too early to tell which way" in doctor([30, 50, 70, 90, 110, 130], later=6_000)[0]


def test_a_fall_quotes_the_return_that_the_run_had_at_the_step_that_it_names(tmp_path):
    with rlviz.track("mine", runs=tmp_path) as tracker:
        for episode in range(400):
            tracker.episode(100 - episode / 4 + (-1) ** episode, 100)
    told = tracker.run.diagnose()
    assert "fallen from a mean return of 97 near step 1,300." in told.attrs["verdict"]
    assert told["message"][0].startswith("It returned 97 near step 1,300, and has since returned 12.")


PLATEAU = np.minimum(100, np.arange(4_000) / 10) + np.tile(NOISE, 100)
SWINGS = np.where(np.arange(4_000) // 62 % 4 == 1, 0.2, 1)


@pytest.mark.parametrize(
    ("training", "level"),
    [(PLATEAU, True), ([*PLATEAU[:-20], *[0] * 20], False), (PLATEAU * SWINGS, False)],
    ids=["steady", "collapses at the end", "swings"],
)
def test_level_bounds_the_latest_episodes_and_the_swings(training, level):
    assert ("levelled off" in doctor([], training=training, references={})[0]) == level


@pytest.mark.parametrize(("dip", "level"), [(95, True), (20, False)])
def test_level_bounds_every_evaluation_that_it_counts(dip, level):
    assert ("levelled off" in doctor([30, *[100, 101, dip, 99] * 32])[0]) == level


def test_a_rise_that_has_just_collapsed_is_not_still_rising():
    climb = np.arange(4_000) / 40 + np.tile(NOISE, 100)
    assert "still rising" in doctor([], training=climb, references={})[0]
    assert "still rising" not in doctor([], training=[*climb[:-20], *[0] * 20], references={})[0]


@pytest.mark.parametrize(
    ("critic_from", "continuous", "evaluations", "named"),
    [
        (0, True, [19] * 10, True),
        (10_000, True, [19] * 10, False),
        (0, False, [19] * 10, False),
        (0, True, [19] * 9, False),
        (0, True, [200] * 10, False),
    ],
)
def test_a_critic_is_suggested_where_a_memory_alone_has_not_learned(critic_from, continuous, evaluations, named):
    codes = doctor(evaluations, {"critic_from": critic_from}, has_continuous_observations=continuous)[1]
    assert (codes[-2:] == ["memory_alone", "too_short"]) == named


@pytest.mark.parametrize(("env", "continuous"), [("CartPole-v1", True), ("FrozenLake-v1", False)])
def test_the_doctor_reads_from_a_run_whether_a_critic_would_suit_it(env, continuous, tmp_path):
    run = rlviz.train("nec", env, 20, settings={"eval_every": 0, "final_episodes": 0}, runs=tmp_path)
    evidence = Evidence.of(find_run(run.path).state(), lambda _: Curve())
    assert (evidence.has_continuous_observations, evidence.settings["critic_from"]) == (continuous, 0)


def test_a_crash_comes_first_and_no_trend_or_lead_follows_it():
    sentence, codes = doctor([20, 19, 20, 19], error="KeyError: 'x' (mine.py, line 7)", checked={"unseeded": "Yes."})
    assert sentence.startswith("It crashed at step 4,000: KeyError: 'x' (mine.py, line 7). With a return of 19")
    assert (sentence.endswith("could have been missed."), codes) == (True, ["crashed", "unseeded"])


def test_a_crash_is_read_from_the_run_s_log(tmp_path):
    with suppress(ZeroDivisionError), rlviz.track("mine", runs=tmp_path) as tracker:
        for step in tracker.steps(100):
            tracker.episode(1 / (50 - step), 1)
    told = tracker.run.diagnose()
    assert re.match(r"It crashed at step 5\d: ZeroDivisionError", told.attrs["verdict"])
    assert told["code"].tolist() == ["crashed"]


def test_the_fork_that_forgot_a_glitch_is_healthy(tmp_path):
    config = Take("glitch", 0).config("dqn")
    options = {"settings": config.settings | {"record": "episodes"}, "env_kwargs": config.env_kwargs, "runs": tmp_path}
    run = rlviz.train("dqn", config.env, 3_000, preset="default", **options)
    assert "no better than random play" in run.diagnose().attrs["verdict"]
    fork = run.fork("cured")
    fork.forget(run.explain(4)["id"][:30])
    told = fork.resume(6_000).diagnose()
    assert "is better than random play" in told.attrs["verdict"]
    assert "levelled off at the task's maximum, 1" in told.attrs["verdict"]
    assert told["code"].tolist() == []


def test_a_preset_s_own_settings_are_not_unusual_and_its_advice_on_atari_stays_there(tmp_path):
    small = {"replay_capacity": 100_000, "final_episodes": 10}
    run = rlviz.train("dqn", "CartPole-v1", 300, preset="paper", settings=small, runs=tmp_path)
    told = run.diagnose().set_index("code")["message"]
    assert "unusual_setting" not in told
    assert "start only at step 50,000 (warmup). To test that, train it to step 100,000." in told["too_short"]
    assert not any("paper" in note for note in run.notes)
    assert "sticky actions" in AGENTS["dqn"].preset("paper").notes_for("ale_py:ALE/Pong-v5")[0]


def test_the_environment_s_faults_come_first_and_learning_disproves_some():
    checked = {"no_reward": "None.", "constant_feature": "Still."}
    expected = [*checked, "no_better_than_random", "unusual_setting", "too_short"]
    assert doctor([19], {"learning_rate": 1e-7}, checked=checked)[1] == expected
    assert doctor([200], checked=checked)[1] == ["constant_feature"]


@pytest.mark.parametrize(("success", "codes"), [(0.1, ["return_without_success"]), (0.3, [])])
def test_a_return_that_rises_without_success_is_named(success, codes):
    references = {"random": score(20, success_rate=0.1)}
    assert doctor([200], score=score(200, success_rate=success), references=references)[1] == codes


class Exacting(Depot):
    """No one action is better than chance."""

    def step(self, action):
        observation, _, *ends, info = super().step(action)
        return observation, float(info["is_success"]), *ends, {}


def test_train_doctor_and_diagnose_say_the_same_and_the_fork_that_they_offer_learns(shell, tmp_path):
    arguments = ["--env-arg", "mistake=constant_feature", "--steps", 1_500, "--name", "stuck"]
    settings = ["--set", "learning_rate=0", "--set", "steps_per_update=64", "--set", "epochs=4"]
    trained = shell("train", "pg", f"{__name__}:Exacting", *arguments, *settings)[1]
    told, table = shell("doctor", "runs/stuck")[1], rlviz.open_run(tmp_path / "runs/stuck").diagnose()
    assert trained.endswith(told)
    assert told.startswith(table.attrs["verdict"])
    assert table["code"].tolist() == ["constant_feature", "no_better_than_random", "unusual_setting", "too_short"]
    assert json.loads(shell("doctor", "runs/stuck", "--json")[1])["findings"] == table.to_dict("records")

    commands = [
        shlex.split(line, posix=os.name != "nt")[1:] for line in told.splitlines() if line.startswith("  rlviz")
    ]
    assert [command[0] for command in commands] == ["reproduce", "fork", "resume", "resume"]
    shell(*commands[1])
    assert "it is better than random play" in shell(*commands[2])[1]


@pytest.mark.parametrize(
    ("settings", "unusual"), [({}, False), ({"epsilon": 0.9}, True), ({"epsilon_steps": 10**6}, True)]
)
def test_a_high_epsilon_is_unusual_only_if_the_user_made_it_so(settings, unusual, tmp_path):
    run = rlviz.train("dqn", "MountainCar-v0", 200, settings=settings | {"final_episodes": 2}, runs=tmp_path)
    assert ("unusual_setting" in run.diagnose()["code"].tolist()) == unusual


def test_the_doctor_says_what_the_check_could_not_judge(shell):
    shell("train", "pg", DEPOT, "--env-arg", "mistake=constant_feature", "--steps", 600, "--name", "short")
    said = " ".join(shell("doctor", "runs/short")[1].split())
    assert re.search(r"could not tell whether [^.]*a feature is constant", said)
    assert "constant_feature" in json.loads(shell("doctor", "runs/short", "--json")[1])["unjudged"]


def test_the_time_spent_imitating_a_rule_is_no_sign_of_levelling_off():
    assert "levelled off" in doctor([100] * 8)[0]
    assert "levelled off" not in doctor([100] * 8, taught_until=7_000)[0]


def test_repeats_of_one_lucky_episode_count_once():
    training = np.repeat([24, 26, 25], 4) + np.tile([0, 0.1, 0.2, 0.3], 3)
    assert "over its last 10 training episodes" in doctor([], training=training)[0]
    assert "over its last 3 training episodes" in doctor([], {"repeats": 4}, training)[0]
