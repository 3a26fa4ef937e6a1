"""The parts that decide: the scales of the space, the search, early stopping, and the two tests."""

import math

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rlviz.agents.registry import AGENTS
from rlviz.core.config.text import as_typed, parse_value
from rlviz.experiments.tune.conclusion import SeedLead
from rlviz.experiments.tune.effects import settings_that_mattered
from rlviz.experiments.tune.plan import make_tuning, search_trial, stage_ends
from rlviz.experiments.tune.search import is_poor, next_values
from rlviz.experiments.tune.space import Choices, Range, parse_space
from rlviz.experiments.tune.trials import SearchTrial, best_of
from rlviz.runs.store.score import Score

SPACE = [Range("gamma", 0.5, 0.998), Range("learning_rate", 1e-4, 1e-2), Choices("optimizer", ["adam", "sgd"])]


@pytest.mark.parametrize(
    ("span", "middle"),
    [
        (Range("gamma", 0.9, 0.999), 0.99),
        (Range("gamma", 0.5, 1.0), 0.75),
        (Range("learning_rate", 1e-5, 1e-1), 1e-3),
        (Range("n_step", 1, 100), 10),
        (Range("initial_q", -30.0, 30.0), 0),
    ],
)
def test_each_range_has_the_scale_that_suits_it(span, middle):
    assert [span.value(position) for position in (0, 0.5, 1)] == [span.low, middle, span.high]
    assert span.position(middle) == pytest.approx(0.5)


@given(st.sampled_from(["gamma", "alpha"]), st.integers(0, 10**6), st.integers(1, 10**6), st.floats(0, 1))
def test_a_rounded_value_is_in_its_range_and_near_its_position(name, low, width, position):
    span = Range(name, low / 2e6, (low + width) / 2e6)
    assert span.low <= span.value(position) <= span.high
    assert abs(span.position(span.value(position)) - position) < 0.06


VALUES = st.one_of(st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.text())


@given(st.recursive(VALUES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5))
def test_a_value_in_a_printed_command_is_read_back_as_it_was(value):
    assert parse_value(as_typed(value)) == value


def test_a_colon_makes_a_range_and_commas_make_choices():
    lines = ["gamma = 0.5 : 0.9", "hidden=[8],[8,8]", "eviction=lru,rules.py:old"]
    assert parse_space(lines) == {"gamma": (0.5, 0.9), "hidden": [[8], [8, 8]], "eviction": ["lru", "rules.py:old"]}


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("rule", [{}, {"references": {"rule": "rules:rule"}, "start_from": "rule"}])
def test_each_agent_has_a_small_space_with_the_discount_first(agent, rule):
    plan = make_tuning(agent, "CartPole-v1", **rule)
    assert plan.keys[0] == "gamma"
    assert len(plan.keys) <= 4
    assert "gamma" not in make_tuning(agent, "CartPole-v1", fixed={"gamma": 0.9}, **rule).keys


def test_no_trial_is_judged_while_it_still_imitates_and_evaluations_cost_what_a_runs_do():
    plan = make_tuning("pg", "CartPole-v1", steps=60_000)
    assert stage_ends(plan) == [20_000, 40_000, 60_000]
    settings = plan.config(search_trial(plan, "trial1", plan.search.defaults, 20_000)).settings
    assert (settings["eval_every"], settings["eval_episodes"]) == (10_000, 15)
    rule = {"references": {"rule": "rules:rule"}, "start_from": "rule", "settings": {"imitate_steps": 15_000}}
    assert stage_ends(make_tuning("pg", "CartPole-v1", steps=60_000, **rule)) == [40_000, 60_000]
    assert stage_ends(make_tuning("pg", "CartPole-v1", steps=1)) == [1]


def searched(score, count, seed=0):
    trials = []
    for _ in range(count):
        values = next_values(SPACE, trials, seed)
        trials.append(SearchTrial("", values, [score(values)] * 3, "complete"))
    return trials


def test_the_search_spreads_out_and_then_closes_in_and_finds_what_mattered(capfd):
    verbosity, noise = optuna.logging.get_verbosity(), np.random.default_rng(0)
    trials = searched(lambda values: noise.normal(0, 0.1) - abs(math.log((1 - values["gamma"]) / 0.1)), 24)
    positions = np.array([SPACE[0].position(trial.values["gamma"]) for trial in trials])
    assert sorted((8 * positions[:8]).astype(int)) == list(range(8))
    distances = abs(positions - SPACE[0].position(0.9))
    assert np.median(distances[8:]) < np.median(distances[:8]) / 2
    assert settings_that_mattered(SPACE, trials) == ["gamma"]
    assert settings_that_mattered(SPACE, trials[:8]) is None
    assert (capfd.readouterr().err, optuna.logging.get_verbosity()) == ("", verbosity)


def test_scores_that_are_all_equal_show_no_effect_and_the_first_trial_wins():
    trials = searched(lambda values: -200.0, 12)
    assert settings_that_mattered(SPACE, trials) == []
    assert best_of(trials) is trials[0]


def test_a_trial_is_stopped_below_the_median_of_four_others_in_its_own_stage():
    def poor(*scores):
        return is_poor(SearchTrial("", {}, list(scores)), others)

    others = [SearchTrial("", {}, scores) for scores in ([1, 10], [2, 20], [3, 30], [4], [None], [])]
    assert [poor(2.4), poor(2.5), poor(None), poor(9, 0)] == [True, False, False, False]
    others.append(SearchTrial("", {}, [5, 40]))
    assert poor(99, 24), "an early peak does not save it"


def test_the_gain_is_a_paired_t_test_over_seeds_on_the_episodes_that_both_played():
    gaps = [1.0, 2.0, 0.5, 1.5, 3.0]
    pairs = [(Score([100.0 * seed + gap] * 2 + [-1e6]), Score([100.0 * seed] * 2)) for seed, gap in enumerate(gaps)]
    lead, interval = SeedLead.of(pairs), stats.ttest_1samp(gaps, 0).confidence_interval()
    assert (lead.mean - lead.margin, lead.mean + lead.margin) == pytest.approx(interval)
    assert (lead.sign, SeedLead.of([pair[::-1] for pair in pairs]).sign) == (1, -1)
    assert (SeedLead.of(pairs[:4]).sign, str(SeedLead.of(pairs[:4]))) == (0, "+1.25")
