"""An environment's own picture of itself."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from rlviz.envs.generators import globals_kept
from rlviz.envs.loading import draw_offscreen


def render(env: gym.Env) -> np.ndarray | None:
    modes = env.metadata.get("render_modes") or ["rgb_array"]
    if "rgb_array" not in modes or env.render_mode not in (None, "rgb_array"):
        return None
    draw_offscreen()
    with suppress(Exception), warnings.catch_warnings(action="ignore"), globals_kept(), _drawing(env):
        return as_rgb(env.render())
    return None


@contextmanager
def _drawing(env: gym.Env) -> Iterator[None]:
    """The copy that trains is made with no render mode, since some environments would then draw every step."""
    own = vars(env.unwrapped)
    before = {"render_mode": own["render_mode"]} if "render_mode" in own else {}
    own["render_mode"] = "rgb_array"
    try:
        yield
    finally:
        del own["render_mode"]
        own |= before


def as_rgb(frame: Any) -> np.ndarray | None:
    pixels = np.asarray(frame)
    if pixels.ndim == 2:
        pixels = np.stack([pixels] * 3, axis=-1)
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or not pixels.size:
        return None
    if pixels.dtype.kind in "fb" and pixels.max() <= 1:
        pixels = pixels * 255
    return pixels[..., :3].clip(0, 255).astype(np.uint8, order="C")
