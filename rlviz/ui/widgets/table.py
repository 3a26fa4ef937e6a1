"""A live table. Its rows are picked by id and sorted on the server, so it can show one page of very many."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import streamlit as st

from rlviz.figures.palette import action_colour
from rlviz.ui.widgets.chart import STATIC
from rlviz.ui.widgets.gestures import listeners, scope_of

_table = st.components.v2.component(
    "rlviz_table",
    js=(STATIC / "table.js").read_text("utf-8"),
    css=(STATIC / "table.css").read_text("utf-8"),
    isolate_styles=False,
)


class Column(NamedTuple):
    name: str
    cells: list[str]
    help: str = ""
    dots: list[str] | None = None
    """A colour beside each cell."""
    bars: list[float] | None = None
    """How much of each cell to fill, from 0 to 1."""


def action_column(names: Sequence[str], actions: Sequence[int], help: str) -> Column:
    return Column("action", [names[action] for action in actions], help, dots=list(map(action_colour, actions)))


class Sort(NamedTuple):
    by: str
    descending: bool

    def after_click(self, column: str) -> "Sort":
        """A heading sorts from the highest, and from the lowest when it is clicked again."""
        return Sort(column, descending=self != (column, True))


def table(
    ids: list[int],
    columns: Sequence[Column],
    *,
    key: str,
    view: str,
    height: int,
    on_pick: Callable[[int], None] = lambda id: None,
    picked: int | None = None,
    sort: Sort | None = None,
    on_sort: Callable[[str], None] = lambda name: None,
    totals: Sequence[int] = (),
    empty: str = "No rows.",
) -> None:
    """Under the pointer, rows wait for it to leave unless `view` changes.

    A row whose id is −1 cannot be picked, and the rows numbered in `totals` stand out.
    """
    data = {
        "key": key,
        "ids": ids,
        "columns": [column._asdict() for column in columns],
        "scope": scope_of(),
        "view": scope_of(view),
        "height": height,
        "picked": picked,
        "sort": sort and sort._asdict(),
        "totals": list(totals),
        "empty": empty,
    }
    _table(key=key, data=data, **listeners(key, scope_of(), pick=on_pick, sort=on_sort))
