"""Decision trees: fitting them, reading them, and how faithful they are said to be."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reward_envs import approach
from run_kit import ROOT

from rlviz.envs import Environment
from rlviz.envs.action_spaces import actions_of
from rlviz.runs.store.summary import Summary
from rlviz.training.behaviour.arena import Arena
from rlviz.training.behaviour.fitting import fitted
from rlviz.training.behaviour.study import learned_by
from rlviz.training.evaluation.episodes import Stage
from rlviz.training.evaluation.references import player_of

CRANE = f"{ROOT}/tests/reward_envs.py:Crane"
SPACES = Environment(CRANE, {}).spaces
SEEN = np.random.default_rng(0).uniform(-10, 10, (2_000, 2)).astype(np.float32)


def summary_of(policy, leaves=8, **arguments):
    env = Environment(CRANE, arguments, action_form="reals")
    learned = learned_by(Arena(Stage(env), player_of(policy), list(range(10)), 2_000), 0, leaves)
    return Summary(learned, env.spaces, leaves)


def test_the_rules_are_in_the_users_names_and_units():
    taken = np.where(SEEN[:, 1] > 2.5, 2, np.where(SEEN[:, 0] > -7, 1, 0))[:, None]
    assert fitted(SPACES, SEEN, taken, leaves=8).rules().splitlines() == [
        "if gap_m ≤ 2.5:",
        "    if hook_m ≤ -7: left",
        "    else: hold",
        "else: right",
    ]


def test_a_tree_may_compare_two_features():
    taken = 2 * (SEEN[:, :1] > SEEN[:, 1:])
    assert fitted(SPACES, SEEN, taken, leaves=8).rules() == "if hook_m − gap_m ≤ 0: left\nelse: right"


def test_a_category_is_asked_for_by_its_value():
    seen = np.float32([[one % 5, 0] for one in range(50)])
    tree = fitted(replace(SPACES, levels=(range(5), None)), seen, 2 * (seen[:, :1] == 3), leaves=8)
    assert tree.rules() == "if hook_m is 3: right\nelse: left"
    tree = fitted(replace(SPACES, levels=(range(5), None)), seen, 2 * (seen[:, :1] > 2), leaves=8)
    assert tree.rules() == "if hook_m ≤ 2: left\nelse: right"


@pytest.mark.parametrize("form", ["joint", "heads"])
def test_each_dimension_of_an_action_is_fitted(form):
    spaces = replace(SPACES, action_space=actions_of(gym.spaces.MultiDiscrete([2, 3], start=[0, 5]), form))
    tree = fitted(spaces, SEEN, (SEEN > 0) * [1, 2] + [0, 5], leaves=4)
    assert tree.decide(np.float32([3, -3]), spaces.encode_mask(None)).tolist() == [1, 5]
    assert tree.decide(np.float32([-3, 3]), spaces.encode_mask(None)).tolist() == [0, 7]


def test_a_tree_obeys_the_mask():
    tree = fitted(replace(SPACES, masked=True), np.zeros((3, 2), np.float32), np.array([[2], [2], [1]]), leaves=2)
    assert tree.rules() == "always: right, or if that is barred, hold"
    assert [tree.decide(SEEN[0], np.array(mask, bool)) for mask in ([1, 1, 1], [1, 1, 0])] == [2, 1]


@settings(max_examples=25, deadline=None)
@given(st.integers(-9, 9), st.integers(0, 4), st.floats(-8, 8), st.integers(2, 8))
def test_a_threshold_is_found_in_any_unit(power, offset, cut, leaves):
    seen = ((SEEN + np.array([0, 10**offset])) * [1, 10.0**power]).astype(np.float32)
    taken = 2 * (SEEN[:, 1:] > cut)
    tree = fitted(SPACES, seen, taken, leaves=leaves)
    assert tree.leaves == 2
    assert np.mean([tree.decide(one, np.ones(3, bool)) for one in seen[:500]] == taken[:500, 0]) > 0.98


def test_a_simple_policy_is_copied_and_scores_the_same():
    summary = summary_of(approach)
    assert (summary.leaves, summary.agreement, summary.faithful) == (2, 1, True)
    np.testing.assert_array_equal(summary.returns, summary.agent_returns)
    assert [summary.act([0, gap]) for gap in (-4, 4)] == [0, 2]
    assert "faithful" not in summary.text
    assert summary.rules in summary.text
    assert summary.sentences[0] in summary.text


def test_real_actions_get_real_leaves():
    summary = summary_of(lambda seen: [0.8 if seen[1] > 0 else -0.4], real=True)
    assert summary.agreement == 1
    assert summary.rules.endswith("winch -0.4\nelse: winch 0.8")
    assert summary.act([0, 3]) == pytest.approx([0.8])
    assert summary.act([0, 3]).dtype == np.float32


def test_it_says_so_where_no_small_tree_is_faithful():
    summary = summary_of(lambda seen: 1 if int(seen[0] * 1e4) % 2 and seen[2] % 2 else approach(seen), 2, clock=True)
    assert not summary.faithful
    assert summary.text.startswith("No faithful tree of up to 2 leaves was found")
