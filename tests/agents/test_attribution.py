import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlviz import RlvizError
from rlviz.agents.attribution import FINALISTS, action_map, attribute, part_names
from rlviz.envs.actions import Choices

TWO, BOTH = Choices.discrete(2), np.ones(2, bool)


def stateless(lead):
    return lambda batch, states: (np.stack([0 * lead(batch), lead(batch)], 1), np.empty((len(batch), 0)))


def test_an_effect_is_how_far_the_lead_moves_and_says_which_way():
    met = np.float32([[-1, -1, -1], [1, 1, 1]])
    told = attribute(stateless(lambda x: 3 * x[:, 0] - x[:, 1]), TWO, np.float32([1, 1, 1]), BOTH, met)
    assert (told["action"], told["rival"], told["lead"]) == (1, 0, 2)
    assert told["effects"].tolist() == [3, -1, 0]


@given(st.floats(-1, 1))
def test_a_feature_that_matters_shows_wherever_it_lies_in_its_range(value):
    met = np.linspace([-1, -1], [1, 1], 100)
    effects = attribute(stateless(lambda x: x[:, 0] + x[:, 1] / 10), TWO, np.array([value, 1]), BOTH, met)["effects"]
    assert abs(effects[0]) > abs(effects[1]) > 0


@pytest.mark.parametrize("features", [2_500, 10_000])
@pytest.mark.parametrize("seed", range(6))
def test_among_thousands_of_features_those_that_matter_are_found_in_a_fixed_number_of_evaluations(features, seed):
    rng, asked = np.random.default_rng(seed), []
    met, weak = rng.normal(size=(64, features)).astype(np.float32), rng.normal(0, 0.01, features).astype(np.float32)
    met[:, 0], met[:, 5] = 0, np.arange(64) % 3

    def lead(x):
        asked.append(len(x))
        assert set(x[:, 5]) <= {0, 1, 2}
        return x @ weak + 8 * x[:, 1] + 4 * np.abs(x[:, 2]) + 4 * (x[:, 3] < -0.6) + (x[:, 5] == 1)

    effects = attribute(stateless(lead), TWO, np.zeros(features, np.float32), BOTH, met)["effects"]
    assert set(np.argsort(-np.abs(effects))[:4]) == {1, 2, 3, 5}
    assert (effects[0], np.isfinite(effects).sum()) == (0, 1 + FINALISTS)
    assert sum(asked[::2]) < 8_200  # `stateless` calls it twice.


def test_a_picture_s_effect_lies_in_the_region_that_is_read():
    met = np.zeros((5, 3, 30, 64), np.uint8)
    told = attribute(stateless(lambda x: x[:, 1, 26, 9].astype(float)), TWO, met[0] + 200, BOTH, met)
    assert told["effects"].shape == (4, 8)
    assert np.flatnonzero(told["effects"]).tolist() == [25]
    assert part_names(met.shape[1:], ())[25] == "rows 24 to 29, columns 8 to 15"


def test_a_recurrent_decision_is_traced_to_the_step_that_it_remembers():
    def remembers_the_second(batch, states):
        time, kept = np.zeros((2, len(batch))) if states is None else states.T
        kept = np.where(time == 1, batch[:, 0], kept)
        return np.stack([0 * kept, kept], 1), np.stack([time + 1, kept], 1)

    told = attribute(remembers_the_second, TWO, np.ones(1), BOTH, np.zeros((3, 1)), earlier=np.full((5, 1), 2.0))
    assert told["earlier"].tolist() == [0, 0, 0, 2, 0]
    assert told["effects"].tolist() == [0]


def test_the_rival_is_the_best_other_allowed_action():
    def scores(batch, states):
        return np.tile([9.0, 1, 3, 2], (len(batch), 1)), np.empty((len(batch), 0))

    told = attribute(scores, Choices.discrete(4), np.ones(1), np.array([False, True, True, True]), np.zeros((1, 1)))
    assert (told["action"], told["rival"]) == (2, 3)
    with pytest.raises(RlvizError, match="Only one action"):
        attribute(scores, Choices.discrete(4), np.ones(1), np.arange(4) == 1, np.zeros((1, 1)))


def test_a_map_keeps_whole_numbers_whole():
    told = action_map(stateless(lambda x: x[:, 2] - x[:, 0]), TWO, np.zeros(3), BOTH, np.array([[2.0, 7, 1]]), [0, 2])
    assert (told["x"].tolist(), told["y"].tolist()) == ([0, 1, 2], [0, 1])
    assert told["actions"].tolist() == [[0, 0, 0], [1, 0, 0]]
