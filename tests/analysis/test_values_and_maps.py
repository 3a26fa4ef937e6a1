import numpy as np
import pytest

from rlviz.analysis.projection import fit_projection, project
from rlviz.analysis.sampling import steady_sample
from rlviz.analysis.values import action_gaps, overestimation
from rlviz.training.evaluator import Rollout


def test_overestimation_accounts_for_a_time_limit_s_tail():
    # Q is exactly right for a reward of 1 for ever at γ 0.9.
    values = [(np.array([10.0, 7.0]), np.ones(2, bool), 0)] * 4
    assert Rollout([1.0] * 3, False, values).value_signals(0.9) == pytest.approx({"overestimation": 0, "action_gap": 3})
    assert Rollout([1.0] * 3, True, values).value_signals(0.9)["overestimation"] == pytest.approx(10 - 5.61 / 3)
    assert overestimation(np.array([5.0, 5.0]), np.array([1.0, 1.0]), tail=8, gamma=0.5) == (1.5 + 0) / 2


def test_the_action_gap_is_between_allowed_actions():
    q = np.array([[1.0, 100, 4], [1, 2, 3]])
    assert action_gaps(q, np.array([[1, 0, 1], [0, 1, 0]], bool)).tolist() == [3]


def test_the_map_holds_still_while_its_components_trade_places():
    cloud = np.random.default_rng(0).standard_normal((2_000, 5))
    projection = fit_projection(cloud * [0.1, 2, 0.1, 1, 0.1])
    assert abs(projection["axes"][[1, 3]]) == pytest.approx(np.eye(2), abs=0.05)
    for width in np.linspace(1, 4, 20):
        moved = fit_projection(cloud * [0.1, 2, 0.1, width, 0.1], projection)
        assert moved["axes"] == pytest.approx(projection["axes"], abs=0.02)
        projection = moved


@pytest.mark.parametrize("shape", [(0, 4), (1, 4), (9, 1), (9, 4)])
def test_few_narrow_or_equal_points_still_map(shape):
    points = np.ones(shape, np.float32)
    mapped = project(points, fit_projection(points))
    assert mapped.shape == (shape[0], 2)
    assert np.isfinite(mapped).all()


def test_a_sample_mostly_stays_as_the_table_grows_and_favours_no_stride():
    before, after = (steady_sample(np.arange(size), 1_000) for size in (10_000, 10_500))
    assert len(np.intersect1d(before, after)) > 920
    assert np.bincount(before % 4).min() > 200
