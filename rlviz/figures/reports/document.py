"""Builds a self-contained HTML report. All text that is added is escaped, and has secrets and home folders removed."""

import base64
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from plotly.offline import get_plotlyjs

from rlviz.core.privacy import redacted
from rlviz.core.tree import Tree
from rlviz.envs import Spaces
from rlviz.figures.actions import action_view
from rlviz.figures.base import Figure
from rlviz.figures.charts import Card
from rlviz.figures.episode import Terms, about_episode, timeline_figure
from rlviz.figures.recorded_episode import frame_format
from rlviz.figures.reports.gif import pictures
from rlviz.training.evaluation.recording import encoded_frame

FIGURE_BYTES, FRAME_BYTES = 3_500_000, 4_000_000
"""The byte budgets for all charts and for an episode's frames. With plotly.js and tables, a file stays under 15 MB."""
MOST_ROWS, MOST_COLUMNS, LONGEST_CELL, LONGEST_TEXT = 200, 16, 120, 4_000
CHARTED_FEATURES = 6
POLICY = "default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
HERE = Path(__file__).parent


class Document:
    """An HTML report in the making. Each method appends one part, and `encoded` returns the finished file."""

    def __init__(self, title: str, subtitle: str, secrets: Collection[str]) -> None:
        """`secrets` are the secret values in the runs' settings.

        They are removed wherever they appear, as in an error.
        """
        self._secrets, self._room = secrets, FIGURE_BYTES
        self._title = self._html(title)
        self._parts = [f"<h1>{self._title}</h1>"]
        self.text(subtitle, "quiet")

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{self._html(text)}</h2>")

    def text(self, text: str, kind: str = "") -> None:
        self._parts += [f'<p class="{kind}">{self._html(text)}</p>'] * bool(text)

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        def row(tag: str, cells: Sequence[str]) -> str:
            shown = (self._html(cell, LONGEST_CELL) for cell in cells[:MOST_COLUMNS])
            return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in shown)}</tr>"

        rows = list(rows)
        self._parts.append(f"<table>{row('th', headings)}{''.join(row('td', one) for one in rows[:MOST_ROWS])}</table>")
        if len(rows) > MOST_ROWS or len(headings) > MOST_COLUMNS:
            self.text(f"The table is cut to {MOST_ROWS} rows and {MOST_COLUMNS} columns.", "quiet")

    @contextmanager
    def folded(self, label: str) -> Iterator[None]:
        """What is appended in this block is hidden until the reader clicks on the label."""
        self._parts.append(f"<details><summary>{self._html(label)}</summary>")
        yield
        self._parts.append("</details>")

    def figure(self, title: str, figure: Figure, about: str = "", *, height: int = 260, wide: bool = False) -> None:
        """Append a chart with the caption `about`.

        An empty chart is skipped, and one over the budget becomes a note.
        """
        if not figure["data"]:
            return
        if len(data := _json(self._redacted_figure(figure))) > self._room:
            self.text(f"The chart “{title}” is left out, to keep this file small.", "quiet")
            return
        self._room -= len(data)
        plot = f'<div class="plot" style="height: {height}px">{data}</div>'
        caption = f"<figcaption>{self._html(about)}</figcaption>"
        self._parts.append(f'<figure class="{"wide" * wide}"><h3>{self._html(title)}</h3>{plot}{caption}</figure>')

    def card(self, card: Card, **size: Any) -> None:
        self.figure(card.title, card.figure, card.caption, **size)

    def episode(self, spaces: Spaces, episode: Tree, terms: Terms, whose: str = "") -> None:
        """Append a player for the episode's frames, and its timeline chart.

        If the frames exceed `FRAME_BYTES`, only every nth frame and the last one are kept.
        """
        self.heading("An episode" + f" of {whose}" * bool(whose))
        self.text(f"{about_episode(episode)}.", "quiet")
        frames = [
            (self._shown(caption, LONGEST_CELL), _data_url(picture)) for picture, caption in pictures(spaces, episode)
        ]
        stride = int(np.ceil(sum(len(url) for _, url in frames) / FRAME_BYTES))
        controls = '<img alt="What the agent sees"><p></p><button>Hold</button><input type="range" aria-label="Step">'
        self._parts.append(f'<figure id="player">{_json([*frames[:-1:stride], frames[-1]])}{controls}</figure>')
        drawn = timeline_figure(
            action_view(spaces), episode, terms, range(len(spaces.feature_names[:CHARTED_FEATURES]))
        )
        self.figure("Step by step", drawn, height=drawn["layout"]["height"])

    def encoded(self) -> bytes:
        style, script = ((HERE / f"document.{kind}").read_text("utf-8") for kind in ("css", "js"))
        head = f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        head += f'<meta name="viewport" content="width=device-width"><title>{self._title}</title>'
        scripts = f"<script>{get_plotlyjs()}</script><script>{script}</script>"
        body = f"<main>{''.join(self._parts)}</main>{scripts}"
        return f'<!doctype html><html lang="en">{head}<style>{style}</style>{body}</html>'.encode(errors="replace")

    def _html(self, text: str, longest: int = LONGEST_TEXT) -> str:
        return escape(self._shown(text, longest))

    def _shown(self, text: str, longest: int) -> str:
        """The text without secrets, cut to `longest`. Secrets go first, since half of one would not be recognised."""
        text = redacted(text, self._secrets)
        return text if len(text) <= longest else f"{text[: longest - 1]}…"

    def _redacted_figure(self, part: Any) -> Any:
        """A copy of a figure without secrets.

        Packed arrays are skipped, because base64 can look like a path by chance.
        """
        if isinstance(part, dict):
            return part if "bdata" in part else {name: self._redacted_figure(one) for name, one in part.items()}
        if isinstance(part, list | tuple):
            return [self._redacted_figure(one) for one in part]
        return redacted(part, self._secrets) if isinstance(part, str) else part


def _json(data: object) -> str:
    return '<script type="application/json">{}</script>'.format(json.dumps(data).replace("<", "\\u003c"))


def _data_url(picture: Image.Image) -> str:
    file = encoded_frame(np.asarray(picture))
    return f"data:image/{frame_format(file)};base64,{base64.b64encode(file).decode()}"
