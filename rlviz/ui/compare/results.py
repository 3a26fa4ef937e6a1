"""The comparison itself: its figure, its verdict, and the numbers behind both."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import streamlit as st

from rlviz.core.errors import RlvizError
from rlviz.experiments.compare import Reader, Record, compare_records, default_signal, tables, verdicts
from rlviz.experiments.compare.comparison import Comparison
from rlviz.experiments.compare.figures import comparison_figure, memory_cards, scores_figure
from rlviz.experiments.compare.report import SCORE_TITLES, comparison_report
from rlviz.experiments.compare.statistics import CONFIDENCE
from rlviz.figures.curves import Mark, change_marks
from rlviz.figures.palette import series_colour
from rlviz.runs.store.folder import RunFolder
from rlviz.ui.gestures.buttons import csv_button, download_button
from rlviz.ui.sidebar import RESTING_SECONDS
from rlviz.ui.widgets.chart import chart
from rlviz.ui.widgets.table import Column, table
from rlviz.ui.widgets.text import errors_shown, notice

REFRESH_SECONDS = 1.2
ROW_HEIGHT, LEGEND_ROW, MOST_ROWS = 27, 20, 14
MOST_MARKED_RUNS = 6


def read(paths: list[Path]) -> list[Record]:
    """Load the runs' records through this tab's own reader, which caches their points until the tab closes."""
    return st.session_state.setdefault("comparison reader", Reader()).read(paths)


def downloads(paths: list[Path], measure: dict[str, Any]) -> None:
    def points() -> pd.DataFrame:
        return tables.points(compare_records(read(paths), **measure))

    def report() -> bytes:
        records = read(paths)
        folders = {record.name: RunFolder(path) for path, record in zip(paths, records, strict=True) if record.state}
        return comparison_report(
            compare_records(records, **measure), folders, _marks(records), _titles(_view(paths, measure))
        )

    csv_button(points, "comparison.csv", "Every recorded point of every run, and each group's line and band")
    download_button("Report", report, "comparison.html", "This comparison as one HTML file that needs no network")


def results(paths: list[Path], measure: dict[str, Any], records: Sequence[Record]) -> None:
    """Draw the comparison, and keep redrawing it while any of its runs is training.

    The whole page reruns when the options of its pickers would change.
    """
    drawn = _phase(records)

    @st.fragment(run_every=RESTING_SECONDS)
    def watch() -> None:
        if not all(path.exists() for path, record in zip(paths, records, strict=True) if record.state):
            st.rerun()
        with suppress(RlvizError):  # The `draw` fragment shows the error.
            if _phase(read(paths)) != drawn:
                st.rerun()

    @st.fragment(run_every=REFRESH_SECONDS if _training(records) else None)
    def draw() -> None:
        with errors_shown():
            latest = read(paths)
            comparison = compare_records(latest, **measure)
            marks = _marks(latest) if comparison.axis == "steps" else []
            _show(comparison, marks, view=_view(paths, measure))

    draw()
    watch()


def _view(paths: list[Path], measure: dict[str, Any]) -> str:
    return repr(([path.name for path in paths], measure))


def _titles(view: str) -> dict[str, str]:
    """The titles that the user has typed for the charts of the comparison `view`, by chart key."""
    return st.session_state.setdefault("titles", {}).setdefault(view, {})


def _titled(key: str, usual: str, view: str) -> dict[str, Any]:
    """Arguments for a chart whose title the user can edit."""
    titles = _titles(view)
    return {"key": key, "title": titles.get(key) or usual, "on_title": lambda text: titles.update({key: text.strip()})}


def _training(records: Sequence[Record]) -> bool:
    return any(record.state and record.state.live for record in records)


def _phase(records: Sequence[Record]) -> object:
    progress = _training(records) or [(record.status, record.state and record.state.step) for record in records]
    return progress, default_signal(records), [record.setup.traits for record in records]


def _marks(records: Sequence[Record]) -> list[Mark]:
    """Chart markers at the steps where the runs were changed. There are none if too many runs are compared."""
    marked = records if len(records) <= MOST_MARKED_RUNS else []
    return [(step, f"{record.name}: {text}") for record in marked for step, text in change_marks(record.changes)]


def _show(comparison: Comparison, marks: Sequence[Mark], view: str) -> None:
    # A search's trials share one seed and end at different steps. Their tuning's card ranks them, so only draw them.
    is_search = len(comparison.runs) > 1 and all(run.record.in_search for run in comparison.runs)
    signal, comparison = comparison.signal, replace(comparison, span=None, threshold=None) if is_search else comparison
    banded = any(len(group.seeds) > 1 for group in comparison.groups)
    legend = f" Lines are interquartile means over seeds, in {CONFIDENCE:.0%} bootstrap bands; single runs lie behind."
    if any(1 < len(group.seeds) <= verdicts.ENOUGH_SEEDS for group in comparison.groups):
        legend += f" With {verdicts.ENOUGH_SEEDS} seeds or fewer, a band is only their range."
    finals = any(run.record.final_score(signal.name) for run in comparison.runs)
    final = " A ◆ is the final evaluation, which plays other episodes." * finals
    chart(
        comparison_figure(comparison, marks),
        **_titled("comparison", signal.title, view),
        help=signal.help + legend * banded + final + " A ▼ marks a change." * bool(marks),
        height=290 + LEGEND_ROW * min(max(len(comparison.groups) - 3, 0), MOST_ROWS),
        view=f"{view}/{signal.name}",
        empty=f"There is no curve of {signal.name} against {comparison.axis} yet.",
        download="comparison-curves",
    )
    if is_search:
        return
    with st.container(key="verdict", gap=None):
        notice(verdicts.verdict(comparison))
        st.text(verdicts.basis(comparison))
    with st.container(key="cautions"):  # Always present, so that a new warning does not remount the elements below.
        if cautions := verdicts.cautions(comparison):
            notice("\n".join(cautions), "warning")
    columns = [Column(heading.name, cells, heading.help) for heading, cells in tables.score_columns(comparison).items()]
    columns[0] = columns[0]._replace(dots=[series_colour(index) for index in range(len(comparison.groups))])
    _table(columns, "compare-scores", view)
    for column, (key, title) in zip(st.columns(2), SCORE_TITLES.items(), strict=True):
        with column:
            chart(
                scores_figure(comparison, final=key == "finals"),
                **_titled(key, title, view),
                help="A dot for each seed, and a bar at their interquartile mean.",
                height=90 + 34 * min(len(comparison.groups), MOST_ROWS),
                view=view,
                download=f"comparison-{key}",
            )
    _memories(comparison, view)
    _differences(comparison, view)


def _memories(comparison: Comparison, view: str) -> None:
    cards, notes = memory_cards(comparison)
    with st.container(key="memories"):  # Always present, so that the table below is not remounted.
        columns = [column for row in (cards[:2], cards[2:]) if row for column in st.columns(len(row))]
        for column, card in zip(columns, cards, strict=True):
            with column:
                chart(
                    card.figure,
                    **_titled(card.key, card.title, view),
                    help=card.caption,
                    height=220 + LEGEND_ROW * min(len(comparison.groups), MOST_ROWS) // 2,
                    view=view,
                    download=f"comparison-{card.key}",
                )
        if notes:
            notice("\n".join(notes))


def _differences(comparison: Comparison, view: str) -> None:
    if not (differences := tables.differences(comparison)):
        notice("These runs differ in no setting.")
        return
    cells = zip(*differences.values(), strict=True)
    columns = [Column(label, list(column)) for label, column in zip(comparison.grouping.groups, cells, strict=True)]
    _table([Column("what differs", list(differences)), *columns], "compare-differences", view)


def _table(columns: Sequence[Column], key: str, view: str) -> None:
    rows = len(columns[0].cells)
    height = 36 + ROW_HEIGHT * min(rows, MOST_ROWS)
    table([-1] * rows, columns, key=key, view=view, height=height)
