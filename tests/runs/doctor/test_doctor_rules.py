"""Each rule on worked signals: a case that it names, and the nearest cases that it must leave alone."""

from dataclasses import replace
from types import SimpleNamespace

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from rlviz.agents.registry import AGENTS
from rlviz.core.downsampling import Curve
from rlviz.runs.doctor import Evidence, diagnose
from rlviz.runs.store.score import Score

STEPS = 8_000


def evidence(agent, signals, *, step=STEPS, given=(), **facts):
    """Each signal's values lie evenly over the run."""
    curves = {
        name: Curve().extended(np.linspace(0, step, len(values) + 1)[1:], values) for name, values in signals.items()
    }
    parsed = (
        AGENTS[agent]
        .settings.parse(dict(given))
        .resolved(
            SimpleNamespace(shape=(4,), has_continuous_observations=False, has_heads=False, has_real_actions=False)
        )
    )
    settings, described = parsed.model_dump() | parsed.scheduled(step), AGENTS[agent].description
    return Evidence(described, step, settings, lambda name: curves.get(name, Curve()), **{"actions": 2} | facts)


def found(label, agent, signals, **more):
    symptoms = {one.fault.label: one.symptom for one in diagnose(evidence(agent, signals, **more)).findings}
    return symptoms.get(label)


def change(symptom):
    return symptom.trial[:2]


def test_drift_is_named_from_its_first_reading_though_each_round_resets_it():
    signals = {"key_drift": [0.2, 0] * 4 + [3, 0] * 4, "self_recall": [0.25, 1] * 8}
    symptom = found("Key drift", "nec", signals, given={"learning_rate": 0.01})
    assert (symptom.since, change(symptom)) == (4_500, ("learning_rate", 0.0003))
    assert "3 neighbourhood radii" in symptom.seen
    assert "25%" in symptom.seen
    assert change(found("Key drift", "nec", signals, given={"consolidate_every": 0})) == ("consolidate_every", 1_000)


@pytest.mark.parametrize("drift", [[0.7] * 16, [0.1] * 15 + [50], [5] * 12 + [0.1] * 4], ids=["small", "blip", "over"])
def test_drift_must_be_large_and_lasting(drift):
    assert not found("Key drift", "nec", {"key_drift": drift, "self_recall": [1] * 16})


@pytest.mark.parametrize(
    ("returns", "every", "named"),
    [(range(80), 1_000, False), ([3, 5] * 40, 1_000, True), (range(80), 0, True)],
    ids=["mended", "mended in vain", "never mended"],
)
def test_drift_that_each_round_mends_is_no_fault_while_the_return_rises(returns, every, named):
    signals = {"key_drift": [0.8, 0] * 8, "self_recall": [0.75, 1] * 8, "return": returns}
    assert bool(found("Key drift", "nec", signals, given={"consolidate_every": every})) == named


@pytest.mark.parametrize(
    ("spread", "given", "trial"),
    [
        ([2] * 8 + [0] * 8, {"learning_rate": 0.002}, ("learning_rate", 0.0002)),
        ([0.004] * 16, {"linear_path": False}, ("linear_path", True)),
        ([0.004] * 16, {}, ("kernel_delta", 1e-7)),
        ([2] * 16, {"kernel_delta": 100}, ("kernel_delta", 1e-3)),
    ],
)
def test_keys_collapse_within_the_kernel_s_width(spread, given, trial):
    assert change(found("Collapsed keys", "nec", {"key_spread": spread}, given=given)) == trial


def test_close_keys_under_a_narrower_kernel_have_not_collapsed():
    assert not found("Collapsed keys", "nec", {"key_spread": [0.004] * 16}, given={"kernel_delta": 1e-7})


@pytest.mark.parametrize(("idle", "share", "named"), [(250, 0.9, True), (350, 0.9, False), (250, 0, False)])
def test_eviction_harms_when_its_victim_served_within_three_episodes(idle, share, named):
    signals = {"return": [20, 30] * 40, "eviction_share": [share] * 80, "eviction_idle": [idle] * 16}
    symptom = found("Early eviction", "nec", signals, given={"memory_capacity": 50})
    assert bool(symptom) == named
    if named:
        assert "90% of writes" in symptom.seen
        assert "take 100 steps, and the entries that go have lain unused for only 250" in symptom.seen
        with_random = found("Early eviction", "nec", signals, given={"memory_capacity": 50, "eviction": "random"})
        assert ["try eviction=random" in one.trial.expect for one in (symptom, with_random)] == [True, False]
        assert change(symptom) == ("memory_capacity", 100_000)


@pytest.mark.parametrize(
    ("returns", "final", "mature", "named"),
    [
        ([20] * 20 + [300] * 60, 500, True, False),
        ([20] * 20 + [300] * 60, 300, True, True),
        (range(20, 340, 4), 340, True, False),
        ([20, 300, 100] * 3, 150, False, False),
    ],
    ids=["at the maximum", "stuck short of it", "still rising", "too early"],
)
def test_eviction_is_a_fault_only_where_it_costs_return(returns, final, mature, named):
    signals = {"return": returns, "eviction_share": [0.9] * 80, "eviction_idle": [100] * 16}
    known = {"latest_score": Score([final] * 3), "references": {"random": Score([10, 30] * 50, steps=2_000)}}
    assert bool(found("Early eviction", "nec", signals, time_limit=500, is_mature=mature, **known)) == named


def test_a_loaded_model_s_steps_count_from_where_it_started():
    run = evidence("pg", {}, step=501_000, first_step=500_000)
    curve = Curve().extended(np.linspace(500_010, 501_000, 100), [0] * 100)
    run = replace(run, curve=lambda name: curve)
    assert (run.episode_length, diagnose(run).findings) == (10, [])


@pytest.mark.parametrize(("size", "named"), [(30, True), (100, False)])
def test_priorities_are_held_against_the_replay_s_size(size, named):
    signals = {"effective_sample_size": [size] * 16, "transitions": [1_000] * 16, "top_1_share": [0.5] * 16}
    symptom = found("Narrow priorities", "dqn", signals, given={"alpha": 2})
    assert bool(symptom) == named
    if named:
        assert "1,000 transitions are drawn as if there were 30" in symptom.seen
        assert change(symptom) == ("alpha", 0.3)


def replay(q, ceiling, returns):
    return {"q": [q] * 80, "q_ceiling": [ceiling] * 16, "transitions": [1] * 16, "return": returns}


def test_q_is_inflated_above_the_replay_s_ceiling_though_under_the_best_return():
    symptom = found("Inflated values", "dqn", replay(300, 100, [20, 500]), given={"double": False})
    assert ("300" in symptom.seen, "more than 100" in symptom.seen, change(symptom)) == (True, True, ("double", True))
    assert not found("Inflated values", "dqn", replay(120, 100, [20, 50]))
    assert found("Inflated values", "dqn", replay(300, 100, []))


def test_where_every_step_costs_q_may_be_hopeful_but_not_well_above_zero():
    assert not found("Inflated values", "dqn", replay(5, 0, [-200] * 40))
    assert found("Inflated values", "dqn", replay(50, 0, [-200] * 40))
    assert not found("Inflated values", "dqn", replay(0.05, 0, [0] * 40))


def test_without_a_ceiling_q_is_held_against_the_returns_and_may_look_past_a_time_limit():
    signals = {"q": [99] * 80, "return": [10] * 800}
    assert not found("Inflated values", "nec", signals, time_limit=10)
    assert change(found("Inflated values", "nec", signals, time_limit=10, given={"gamma": 1})) == ("gamma", 0.99)


def test_an_environment_that_declares_no_limit_may_still_cut_its_episodes():
    assert not found("Inflated values", "nec", {"q": [99] * 80, "return": [10] * 800})
    assert found("Inflated values", "nec", {"q": [99] * 80, "return": [10] * 80})


def test_where_one_large_reward_lifts_the_replay_s_ceiling_the_returns_set_a_lower_one():
    symptom = found("Inflated values", "dqn", replay(7_000, 28_000, [-490, -40] * 40))
    assert "episodes have returned only -490 to -40" in symptom.seen
    assert not found("Inflated values", "dqn", replay(1_000, 28_000, [-490, -40] * 40))


@pytest.mark.parametrize(("rows", "since"), [(5, 7_600), (4, None)])
def test_values_that_run_away_are_named_within_500_steps(rows, since):
    signals = replay(0, 100, [500] * 16) | {"q": [90] * (80 - rows) + [900] * rows}
    symptom = found("Inflated values", "dqn", signals)
    assert (symptom and symptom.since) == since


@pytest.mark.parametrize(
    ("returns", "facts", "named"),
    [
        ([20] * 10 + [9] * 30, {}, True),
        ([20] * 10 + [400] * 10 + [60] * 20, {}, True),
        ([20] * 10 + [400] * 30, {}, False),
        ([0] * 10 + [0.2] * 30, {"best_return": 1}, True),
        ([1] * 40, {"best_return": 1}, False),
        ([-900] * 10 + [-200] * 30, {"time_limit": 200}, True),
        ([-900] * 10 + [-200] * 30, {"time_limit": 500}, False),
        ([-900] * 10 + [-210, -190] * 15, {"time_limit": 200}, False),
        ([-1] * 10 + [0] * 30, {}, True),
        ([-1] * 10 + [0] * 30, {"best_return": 0}, False),
        ([-1] * 10 + [1, 0] * 10 + [0] * 10, {}, False),
        ([9] * 40, {"actions": 1}, False),
        ([9] * 40, {"given": {"imitate_steps": STEPS // 4}}, False),
    ],
    ids=[
        "worse",
        "fell",
        "rose",
        "short",
        "solved",
        "stalls",
        "ends",
        "fixed length",
        "hides",
        "0 is best",
        "has won",
        "no choice",
        "student",
    ],
)
def test_a_sure_policy_is_early_unless_its_return_has_earned_it(returns, facts, named):
    signals = {"entropy": [0.69] * 20 + [0.01] * 60, "return": returns}
    symptom = found("Early certainty", "pg", signals, **facts)
    assert bool(symptom) == named
    if named:
        assert (symptom.since, change(symptom)) == (2_100, ("entropy_bonus", 0.1))
        assert not found("Early certainty", "pg", signals | {"entropy": [0.4] * 80}, **facts)


@pytest.mark.parametrize(("actions", "sure", "unsure"), [(2, 0.19, 0.21), (25, 0.35, 0.37)])
def test_a_policy_is_sure_at_the_entropy_of_95_percent_on_one_action(actions, sure, unsure):
    assert found("Early certainty", "pg", {"entropy": [sure] * 80, "return": [9] * 40}, actions=actions)
    assert not found("Early certainty", "pg", {"entropy": [unsure] * 80, "return": [9] * 40}, actions=actions)


def called_early(means, noise, undecided_rows=20):
    """Episodes lie `noise` above and below their means in turn."""
    entropy = [0.69] * undecided_rows + [0.01] * (80 - undecided_rows)
    returns = np.array(means) + noise * (-1) ** np.arange(len(means))
    return bool(found("Early certainty", "pg", {"entropy": entropy, "return": returns}))


def test_a_gain_within_the_noise_of_the_returns_has_earned_nothing():
    means = [0] * 100 + [1] * 300
    assert (called_early(means, noise=10), called_early(means, noise=1)) == (True, False)


def test_a_dip_within_the_noise_of_the_returns_is_no_fall():
    means = [0] * 100 + [1] * 260 + [0.1] * 40
    assert (called_early(means, noise=1), called_early(means, noise=0.1)) == (False, True)


def test_a_task_that_is_learned_at_once_is_judged_from_before_the_policy_was_sure():
    assert not called_early([0] * 20 + [1] * 780, noise=1.5, undecided_rows=1)
    assert called_early([1] * 800, noise=1.5, undecided_rows=1)


@pytest.mark.parametrize("episodes", [400, 40_000])
def test_the_noise_is_one_episode_s_though_the_returns_rise_and_a_long_run_averages_them(episodes):
    returns = np.linspace(0, 30, episodes) + np.random.default_rng(0).normal(0, 3, episodes)
    assert evidence("pg", {"return": returns}, step=100_000).readings("return").noise == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize(
    ("norms", "step", "since"),
    [
        ([5] * 40 + [1e5] * 40, STEPS, 4_100),
        ([1e5] + [5] * 79, STEPS, 100),
        ([1e5] + [5] * 79, 80_000, None),
        ([1e-5] * 40 + [1] * 40, STEPS, None),
        ([1e5] * 80, STEPS, None),
        ([60] + [1e5] * 79, STEPS, 200),
    ],
    ids=["grew", "died down", "long ago", "first reward", "large rewards", "never calm again"],
)
def test_an_explosion_is_huge_both_in_itself_and_beside_the_usual(norms, step, since):
    symptom = found("Exploding gradients", "dqn", {"grad_norm": norms}, step=step)
    assert (symptom and symptom.since) == since


@pytest.mark.parametrize(("agent", "norm", "named"), [("nec", 8e4, False), ("nec", 1e5, True), ("dqn", 7e3, True)])
def test_the_returns_explain_20_times_their_size_and_for_nec_their_square(agent, norm, named):
    signals = {"grad_norm": [5] * 40 + [norm] * 40, "return": [20, 300]}
    assert bool(found("Exploding gradients", agent, signals)) == named


def test_a_loss_that_is_no_number_is_named_even_with_nothing_recorded():
    plain = {"record": "episodes", "optimizer": "sgd", "clip_method": "none"}
    symptom = found("Exploding gradients", "pg", {}, step=64, given=plain, error="The loss became nan. Try")
    assert ("nan at step 64" in symptom.seen, change(symptom)) == (True, ("clip_method", "global_norm"))
    assert not found("Exploding gradients", "pg", {}, error="The environment gave a reward of nan.")


@pytest.mark.parametrize(
    ("agent", "returns", "more", "trial"),
    [
        ("nec", [0] * 80, {}, ("epsilon", 0.8)),
        ("pg", [-100] * 80, {}, ("entropy_bonus", 0.1)),
        ("dqn", [-100] * 80, {}, ("initial_q", -100)),
        ("dqn", [-100] * 80, {"given": {"initial_q": -100}}, ("epsilon", 0.8)),
        ("dqn", [-5] * 1_600, {"given": {"max_episode_steps": 5}}, ("max_episode_steps", 50)),
        ("pg", [0] * 4_000, {"given": {"max_episode_steps": 5}}, ("max_episode_steps", 50)),
        ("pg", [0] * 4_000, {"given": {"max_episode_steps": 500}}, ("entropy_bonus", 0.1)),
        ("dqn", [-100] * 79 + [-80], {}, None),
        ("dqn", [100] * 80, {}, None),
        ("dqn", [0] * 80, {"best_return": 0}, None),
    ],
)
def test_no_reward_means_that_every_episode_returned_the_same_and_no_gain(agent, returns, more, trial):
    symptom = found("No reward", agent, {"return": returns}, **more)
    assert (symptom and change(symptom)) == trial


@pytest.mark.parametrize(
    ("episodes", "step", "named"),
    [(60, 5_000, True), (59, 29_000, False), (600, 4_900, False), (10, 30_000, True), (9, 90_000, False)],
)
def test_no_reward_waits_for_sixty_failures_unless_they_take_long(episodes, step, named):
    assert bool(found("No reward", "nec", {"return": [0] * episodes}, step=step)) == named


def test_one_reward_among_many_episodes_is_not_thinned_away():
    returns = np.zeros(50_000)
    returns[12_345] = 1
    assert not found("No reward", "pg", {"return": returns}, step=100_000)


def test_a_rule_without_its_signals_is_too_early_or_unrecorded_and_never_clear():
    assert [len(part) for part in diagnose(evidence("nec", {}, step=0))[1:]] == [0, 0, 6, 0]
    blind = diagnose(evidence("nec", {"return": [1, 2]}, given={"record": "episodes"}))
    assert ([fault.label for fault in blind.clear], len(blind.unrecorded)) == (["No reward"], 5)


@hypothesis.settings(derandomize=True, deadline=None, max_examples=40)
@hypothesis.given(st.sampled_from(list(AGENTS)), st.sampled_from([0, 1, 0.99]), st.sampled_from([0, 10]), st.data())
def test_any_signals_get_a_diagnosis_and_every_trial_is_a_valid_setting(agent, gamma, rate, data):
    kind = AGENTS[agent]
    levels = st.sampled_from([0, 1e-9, 0.5, 1, 1e6, 1e30, np.nan, np.inf])
    signals = {name: [data.draw(levels)] * 8 + [data.draw(levels)] * 8 for name in kind.signals}
    signals |= {"return": [data.draw(st.sampled_from([-200, 0, 1]))] * 16, "transitions": [1_000] * 16}
    run = evidence(agent, signals, given={"gamma": gamma, "learning_rate": rate})
    diagnosis = diagnose(run)
    findings = [finding for finding in diagnosis.findings if finding.fault.code != "fell_back"]
    assert len(findings) + sum(map(len, diagnosis[2:])) == {"nec": 6, "dqn": 4, "pg": 3}[agent]
    for fault, symptom, _ in findings:
        assert fault.signal in kind.signals
        kind.settings.parse({symptom.trial.setting: symptom.trial.value})
