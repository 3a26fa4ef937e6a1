"""An episode as an animation, with the step, the action and the return so far under each frame."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rlviz.analysis.episode import frame
from rlviz.envs import Spaces
from rlviz.figures.base import short
from rlviz.figures.episode import action_label
from rlviz.figures.palette import BLUE, GREY, INK, PAPER
from rlviz.tree import Tree

WIDTH, LINE = 320, 22
MOST_FRAMES, DRAWN_FEATURES = 500, 10
LAST_MS = 1_000


def episode_gif(spaces: Spaces, episode: Tree) -> bytes:
    """A short episode plays slowly enough to follow, and none takes much over twenty seconds."""
    font, frames = ImageFont.load_default(13), []
    for picture, caption in pictures(spaces, episode):
        framed = Image.new("RGB", (picture.width, picture.height + LINE), PAPER)
        framed.paste(picture)
        ImageDraw.Draw(framed).text((6, picture.height + 3), caption, INK, font)
        frames.append(framed.quantize(64, Image.Quantize.FASTOCTREE))
    file, each = io.BytesIO(), 10 * round(min(16, max(4, 500 / len(frames))))
    durations = [each] * (len(frames) - 1) + [LAST_MS]
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return file.getvalue()


def pictures(spaces: Spaces, episode: Tree) -> Iterator[tuple[Image.Image, str]]:
    """With captions. They are the environment's frames as far as those go, or else the observations'."""
    steps, totals = len(episode["actions"]), np.append(0.0, episode["rewards"].cumsum())
    sizes = np.abs(episode["observations"][:, :DRAWN_FEATURES]).max(0)
    for t in range(min(len(episode["frame_ends"]) or steps, MOST_FRAMES + 1)):
        if jpeg := frame(episode, t):
            picture = Image.open(io.BytesIO(jpeg)).convert("RGB")
        elif (pixels := spaces.picture(episode["observations"][t])) is not None:
            picture = Image.fromarray(pixels)
        else:
            picture = _features(spaces, episode["observations"][t], sizes)
        if picture.width < WIDTH:
            picture = picture.resize((WIDTH, round(picture.height * WIDTH / picture.width)), Image.Resampling.NEAREST)
        action = action_label(spaces, episode["actions"][t]) if t < steps else "end"
        yield picture, f"step {t:,} | return {short(totals[t].item())} | {action}"


def _features(spaces: Spaces, observation: np.ndarray, sizes: np.ndarray) -> Image.Image:
    """A bar for each, scaled to its largest size in the episode."""
    picture = Image.new("RGB", (WIDTH, len(sizes) * (LINE + 10) + 6), PAPER)
    pen, font, middle = ImageDraw.Draw(picture), ImageFont.load_default(13), WIDTH // 2
    for row, (name, value, size) in enumerate(zip(spaces.feature_names, observation.tolist(), sizes, strict=False)):
        top, end = row * (LINE + 10) + 4, middle + (middle - 6) * value / (size or 1)
        pen.text((6, top), " ".join(name[:32].split()), INK, font)
        pen.text((WIDTH - 6, top), short(value), INK, font, anchor="ra")
        pen.line([(6, top + LINE), (WIDTH - 6, top + LINE)], GREY)
        pen.rectangle([(min(middle, end), top + LINE - 3), (max(middle, end), top + LINE + 3)], BLUE)
    return picture
