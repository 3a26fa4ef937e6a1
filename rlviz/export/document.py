"""One HTML file that needs no network. Whatever is added to it as text stays text."""

import base64
import io
import json
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import numpy as np
from plotly.offline import get_plotlyjs

from rlviz.envs import Spaces
from rlviz.export.gif import pictures
from rlviz.figures.base import Figure
from rlviz.figures.episode import STRIP_PIXELS, Terms, about_episode, timeline_figure
from rlviz.tree import Tree

FIGURE_BYTES, FRAME_BYTES = 3_500_000, 4_000_000
"""With plotly.js and the tables, these keep a file under 15 MB."""
MOST_ROWS, MOST_COLUMNS, LONGEST_CELL, LONGEST_TEXT = 200, 16, 120, 4_000
CHARTED_FEATURES = 6
POLICY = "default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
HERE = Path(__file__).parent


class Document:
    def __init__(self, title: str, subtitle: str) -> None:
        self._title, self._parts, self._room = title, [f"<h1>{escape(title)}</h1>"], FIGURE_BYTES
        self.text(subtitle, "quiet")

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def text(self, text: str, kind: str = "") -> None:
        self._parts += [f'<p class="{kind}">{escape(_cut(text, LONGEST_TEXT))}</p>'] * bool(text)

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        def row(tag: str, cells: Sequence[str]) -> str:
            shown = (escape(_cut(cell, LONGEST_CELL)) for cell in cells[:MOST_COLUMNS])
            return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in shown)}</tr>"

        rows = list(rows)
        self._parts.append(f"<table>{row('th', headings)}{''.join(row('td', one) for one in rows[:MOST_ROWS])}</table>")
        if len(rows) > MOST_ROWS or len(headings) > MOST_COLUMNS:
            self.text(f"The table is cut to {MOST_ROWS} rows and {MOST_COLUMNS} columns.", "quiet")

    def figure(self, title: str, figure: Figure, about: str = "", *, height: int = 260, wide: bool = False) -> None:
        if not figure["data"]:
            return
        if len(data := _json(figure)) > self._room:
            self.text(f"The chart “{title}” is left out, to keep this file small.", "quiet")
            return
        self._room -= len(data)
        plot = f'<div class="plot" style="height: {height}px">{data}</div>'
        caption = f"<figcaption>{escape(_cut(about, LONGEST_TEXT))}</figcaption>"
        self._parts.append(f'<figure class="{"wide" * wide}"><h3>{escape(title)}</h3>{plot}{caption}</figure>')

    def episode(self, spaces: Spaces, episode: Tree, terms: Terms, whose: str = "") -> None:
        """Where the frames would take too much room, only every so many are kept."""
        self.heading("An episode" + f" of {whose}" * bool(whose))
        self.text(f"{about_episode(episode)}.", "quiet")
        frames = []
        for t, (picture, caption) in enumerate(pictures(spaces, episode)):
            picture.thumbnail((400, 400))
            picture.save(jpeg := io.BytesIO(), "JPEG", quality=75)
            frames.append((t, caption[:LONGEST_CELL], base64.b64encode(jpeg.getvalue()).decode()))
        stride = int(np.ceil(sum(len(one[-1]) for one in frames) / FRAME_BYTES))
        controls = '<img alt="What the agent sees"><p></p><button>Hold</button><input type="range" aria-label="Step">'
        self._parts.append(f'<figure id="player">{_json(frames[::stride])}{controls}</figure>')
        drawn = timeline_figure(spaces, episode, terms, range(len(spaces.feature_names[:CHARTED_FEATURES])))
        height = 80 + STRIP_PIXELS * sum(name.startswith("yaxis") for name in drawn["layout"])
        self.figure("Step by step", drawn, height=height)

    def encoded(self) -> bytes:
        style, script = ((HERE / f"document.{kind}").read_text("utf-8") for kind in ("css", "js"))
        head = f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        head += f'<meta name="viewport" content="width=device-width"><title>{escape(self._title)}</title>'
        scripts = f"<script>{get_plotlyjs()}</script><script>{script}</script>"
        body = f"<main>{''.join(self._parts)}</main>{scripts}"
        return f'<!doctype html><html lang="en">{head}<style>{style}</style>{body}</html>'.encode(errors="replace")


def _json(data: object) -> str:
    return '<script type="application/json">{}</script>'.format(json.dumps(data).replace("<", "\\u003c"))


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
