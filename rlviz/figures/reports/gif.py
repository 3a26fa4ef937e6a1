"""An episode as an animation, with the step, the action and the return so far under each frame."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rlviz.core.privacy import redacted
from rlviz.core.tree import Tree
from rlviz.envs import Spaces
from rlviz.figures.base import short
from rlviz.figures.palette import BLUE, GREY, INK, PAPER
from rlviz.figures.recorded_episode import frame

WIDTH, TALLEST, LINE = 320, 480, 22
MOST_FRAMES, DRAWN_FEATURES = 500, 10
LAST_MS = 1_000


def episode_gif(spaces: Spaces, episode: Tree) -> bytes:
    """Render an episode as an animated GIF, and return the file's bytes.

    A short episode plays slowly enough to follow, and none takes much more than twenty seconds.
    """
    font, frames = ImageFont.load_default(13), []
    for picture, caption in pictures(spaces, episode):
        enlarged = _enlarged(picture)
        framed = Image.new("RGB", (max(WIDTH, enlarged.width), enlarged.height + LINE), PAPER)
        framed.paste(enlarged, ((framed.width - enlarged.width) // 2, 0))
        ImageDraw.Draw(framed).text((6, enlarged.height + 3), caption, INK, font)
        # The octree is far quicker, but it merges similar colours, which in a small picture may be different cells.
        method = Image.Quantize.MAXCOVERAGE if enlarged.width >= 2 * picture.width else Image.Quantize.FASTOCTREE
        frames.append(framed.quantize(256, method))
    file, each = io.BytesIO(), 10 * round(min(16, max(4, 500 / len(frames))))
    durations = [each] * (len(frames) - 1) + [LAST_MS]
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return file.getvalue()


def pictures(spaces: Spaces, episode: Tree) -> Iterator[tuple[Image.Image, str]]:
    """Yield a picture and a caption for each step, and a last pair that shows the outcome and the return.

    The pictures are the environment's frames as far as those go. With no frames they show the observations. The
    observation after the last step is not recorded, so the one before it stays on show.
    """
    steps, totals = len(episode["actions"]), np.append(0.0, episode["rewards"].cumsum())
    sizes = np.abs(episode["observations"][:, :DRAWN_FEATURES]).max(0)
    last = min(len(episode["frame_ends"]) - 1 if len(episode["frame_ends"]) else steps, MOST_FRAMES)
    for t in range(last + 1):
        observation = episode["observations"][min(t, steps - 1)]
        if file := frame(episode, t):
            picture = Image.open(io.BytesIO(file)).convert("RGB")
        elif (pixels := spaces.picture(observation)) is not None:
            picture = Image.fromarray(pixels)
        else:
            picture = _features(spaces, observation, sizes)
        if t < last:
            happening = redacted(spaces.action_space.label(episode["actions"][t]))
        else:
            happening = "end" if t == episode["length"] else f"{episode['length'] - t:,} more steps"
        yield picture, f"step {t:,} | return {short(totals[t].item())} | {happening}"


def _enlarged(picture: Image.Image) -> Image.Image:
    """Scale a small picture up to the GIF's size. There is no smoothing, so each pixel becomes a sharp cell."""
    if (scale := min(WIDTH / picture.width, TALLEST / picture.height)) <= 1:
        return picture
    return picture.resize((round(picture.width * scale), round(picture.height * scale)), Image.Resampling.NEAREST)


def _features(spaces: Spaces, observation: np.ndarray, sizes: np.ndarray) -> Image.Image:
    """Draw a vector observation as a bar for each feature.

    `sizes` holds each one's largest magnitude in the episode.
    """
    picture = Image.new("RGB", (WIDTH, len(sizes) * (LINE + 10) + 6), PAPER)
    pen, font, middle = ImageDraw.Draw(picture), ImageFont.load_default(13), WIDTH // 2
    for row, (name, value, size) in enumerate(zip(spaces.feature_names, observation.tolist(), sizes, strict=False)):
        top, end = row * (LINE + 10) + 4, middle + (middle - 6) * value / (size or 1)
        pen.text((6, top), " ".join(redacted(name)[:32].split()), INK, font)
        pen.text((WIDTH - 6, top), short(value), INK, font, anchor="ra")
        pen.line([(6, top + LINE), (WIDTH - 6, top + LINE)], GREY)
        pen.rectangle([(min(middle, end), top + LINE - 3), (max(middle, end), top + LINE + 3)], BLUE)
    return picture
