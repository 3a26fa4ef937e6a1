"""Pictures of encoded observations."""

import colorsys
from functools import lru_cache

import numpy as np

from rlviz.envs.canvas import FLOOR, GREEN, STONE, Canvas, Point

_SIDE = 306
_MARGIN = 7


def image(channels: np.ndarray) -> np.ndarray:
    """One channel is grey and three are RGB. Any other number get a hue each, as a grid's layers would."""
    values: np.ndarray = np.moveaxis(channels, 0, -1).astype(np.float32)
    values /= max(np.abs(values).max(), 1)  # The scale may be a guess from the first frames.
    if values.min() < 0:
        values = (values + 1) / 2
    count = len(channels)
    if count == 1:
        values = values.repeat(3, axis=-1)
    elif count != 3:
        values = values @ np.array([colorsys.hsv_to_rgb(n / count, 0.8, 1) for n in range(count)], np.float32)
    return np.rint(values.clip(0, 1) * 255).astype(np.uint8)


def position_on(grid: tuple[str, ...], row: float, column: float) -> np.ndarray:
    canvas, cell = Canvas(_board(grid)), _cell(grid)
    canvas.agent(_centre(row, column, cell), cell * 0.37)
    return canvas.pixels


@lru_cache(maxsize=8)
def _board(grid: tuple[str, ...]) -> np.ndarray:
    cell = _cell(grid)
    canvas = Canvas.blank(len(grid[0]) * cell + 2 * _MARGIN, len(grid) * cell + 2 * _MARGIN)
    for row, line in enumerate(grid):
        for column, mark in enumerate(line):
            centre = _centre(row, column, cell)
            canvas.box(centre, (cell * 0.47, cell * 0.47), cell * 0.15, STONE if mark == "#" else FLOOR)
            if mark == "G":
                canvas.goal(centre, cell * 0.36)
            elif mark == "S":
                canvas.disc(centre, cell * 0.13, GREEN)
    return canvas.pixels


def _cell(grid: tuple[str, ...]) -> int:
    return max(_SIDE // max(len(grid), len(grid[0])), 4)


def _centre(row: float, column: float, cell: int) -> Point:
    return _MARGIN + (column + 0.5) * cell, _MARGIN + (row + 0.5) * cell
