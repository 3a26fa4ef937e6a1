from itertools import combinations

import numpy as np
import pytest

from rlviz.figures.palette import GREY, ORANGE, SERIES, action_colour

# Machado, Oliveira and Fernandes's matrices for linear RGB, at full severity.
SIGHTS = {
    "typical": np.eye(3),
    "protanopia": [[0.1523, 1.0526, -0.2049], [0.1145, 0.7863, 0.0992], [-0.0039, -0.0481, 1.0520]],
    "deuteranopia": [[0.3673, 0.8606, -0.2280], [0.2801, 0.6725, 0.0474], [-0.0118, 0.0429, 0.9689]],
    "tritanopia": [[1.2555, -0.0767, -0.1788], [-0.0784, 0.9308, 0.1476], [0.0047, 0.6914, 0.3039]],
}
RGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
PLAINLY_DIFFERENT = 15
"""A distance in CIELAB, where about 2 can just be noticed."""


def lab(colour, sight):
    rgb = np.array(list(bytes.fromhex(colour[1:]))) / 255
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    xyz = RGB_TO_XYZ @ np.clip(SIGHTS[sight] @ linear, 0, 1) / RGB_TO_XYZ.sum(1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def closest(colours, sight):
    return min(np.linalg.norm(one - other) for one, other in combinations([lab(one, sight) for one in colours], 2))


@pytest.mark.parametrize("sight", SIGHTS)
def test_every_reader_tells_the_series_apart(sight):
    assert closest(SERIES, sight) > PLAINLY_DIFFERENT


def test_the_simulation_confuses_orange_with_olive():
    assert closest([ORANGE, "#b8ab1f"], "protanopia") < 2 < PLAINLY_DIFFERENT < closest([ORANGE, "#b8ab1f"], "typical")


def test_atari_s_actions_have_a_colour_each_and_none_is_the_grey_of_a_barred_one():
    colours = [action_colour(action) for action in range(18)]
    assert tuple(colours[: len(SERIES)]) == SERIES
    assert len({*colours, GREY}) == 19
