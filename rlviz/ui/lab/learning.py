"""The Lab page's charts and lists. A fork's charts also show the other runs from its checkpoint."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import streamlit as st

from rlviz.figures.base import Figure, short
from rlviz.figures.curves import Mark, describe, describe_unmade, learning_figure, mark_checkpoints, with_best
from rlviz.store.folder import RunState
from rlviz.store.forks import parent_of
from rlviz.store.runs import Listing
from rlviz.ui.lab.dialogs import open_dialog
from rlviz.ui.server import read_only
from rlviz.ui.view import RunView, view_of
from rlviz.ui.widgets.chart import Click, chart
from rlviz.ui.widgets.controls import live_field
from rlviz.ui.widgets.text import facts, notice_list

MOST_SIBLINGS = 3
MOST_DUE = 3
MOST_CHARTS = 24
CUT = "Some episodes were cut short, since the environment has no time limit."


def siblings_of(run: RunView, listing: Listing) -> list[RunView]:
    """The other runs forked from the same checkpoint, those made nearest in time first: so a fork's control leads."""
    own = run.state

    def origin(state: RunState) -> object:
        parent, name = state.parent or {}, parent_of(state, listing.runs)
        return listing.runs[name].created if name else parent.get("created", parent["name"]), parent["step"]

    family = {
        name: abs(state.created - own.created)
        for name, state in listing.runs.items()
        if own.parent and state.parent and state.config == own.config and name != run.name
        if origin(state) == origin(own)
    }
    nearest = sorted(family, key=family.__getitem__)[:MOST_SIBLINGS]
    return [view_of(run.folder.path.with_name(name)).refresh() for name in nearest]


def fork_marks(run: RunView, listing: Listing) -> list[Mark]:
    """Where a fork left its parent, under the name that the parent has now."""
    if not (parent := run.state.parent):
        return []
    name = parent_of(run.state, listing.runs) or f"a run that was called {parent['name']}"
    return [(parent["step"], f"forked from {name}")]


def return_chart(run: RunView, siblings: Sequence[RunView], forked: Sequence[Mark]) -> None:
    signal, figure = run.signals["return"], _figure(run, siblings, forked, "return")
    steps, smoothed = np.array(run.checkpoints(), float), run.curve("return").smoothed
    # Checkpoints lie on the smoothed return. Until there is one, they have no place.
    forkable = len(steps) > 0 and len(smoothed[0]) > 0 and not read_only()

    def fork_there(click: Click) -> None:
        if (index := click.nearest(steps, np.interp(steps, *smoothed), within=12)) is not None:
            open_dialog("fork", run, int(steps[index]))

    if forkable:
        mark_checkpoints(figure, steps, np.interp(steps, *smoothed))
    chart(
        figure,
        key="return",
        title=signal.title,
        help=signal.help + " Click a ◇ to fork there." * forkable + " A ▼ marks a change." * bool(run.state.settings),
        height=290,
        empty="Loading the agent…" if run.state.status == "starting" else "No episode has ended yet.",
        on_click=fork_there if forkable else None,
    )


def signal_charts(run: RunView, siblings: Sequence[RunView], forked: Sequence[Mark]) -> None:
    cut = any(len(one.curve("eval_cut_share")) or (one.state.score and one.state.score.cut) for one in (run, *siblings))
    signals = run.signals
    names = run.state.description.headline or [name for name in signals if name != "return" and len(run.curve(name))]
    if len(names) > MOST_CHARTS:
        names = st.multiselect("Signals", names, names[:8], max_selections=MOST_CHARTS, key=f"signals/{run.key}")
    with st.container(key="signals"):
        for name in names:
            signal = signals[name]
            about = f"{signal.help} {CUT}" if cut and name == "eval_return" else signal.help
            chart(_figure(run, siblings, forked, name), key=name, title=signal.title, help=about, height=180)


def changes_due(run: RunView) -> None:
    due = [f"At step {command.at:,}: {describe_unmade(command)}" for command in run.unmade.due]
    heading = "These changes are still due. Changing a setting yourself cancels those of that setting."
    notice_list(heading, due, MOST_DUE, "more, under Changes")


def all_settings(run: RunView) -> None:
    panel = st.expander("All settings", icon=":material/tune:", key="all-settings", on_change="rerun")
    if not panel.open:
        return
    config = run.state.config
    live = [name for name, declared in run.state.description.settings.items() if declared.param.live]
    with panel:
        if run.state.steerable:
            with st.container(key="grid-live"):
                for name in live:
                    live_field(run, name)
        else:
            facts({name: short(run.state.settings[name]) for name in live})
        st.caption("Fixed when the run started")
        fixed = {name: value for name, value in config.settings.items() if name not in live}
        arguments = {f"environment's {name}": value for name, value in config.env_kwargs.items()}
        origin = {"environment": config.env, **arguments, "preset": config.preset or "none"}
        origin["seed"] = str(config.seed) if run.state.description.seeded else "unknown"
        facts({name: short(value) for name, value in (origin | fixed).items()})


def change_log(run: RunView) -> None:
    panel = st.expander("Changes", icon=":material/history:", key="changes", on_change="rerun")
    if not panel.open:
        return
    due = [(f"due at {command.at:,}", describe_unmade(command)) for command in reversed(run.unmade.due)]
    waiting = [("waiting", describe_unmade(command)) for command in reversed(run.unmade.waiting)]
    made = [(f"{change.step:,}", describe(change)) for change in reversed(run.changes)]
    if rows := [*due, *waiting, *made]:
        panel.dataframe(pd.DataFrame(rows, columns=["step", "change"]), hide_index=True)
    else:
        panel.caption("Nothing has been changed since the run started.")


def _figure(run: RunView, siblings: Sequence[RunView], forked: Sequence[Mark], name: str) -> Figure:
    marks = [*forked, *run.marks]
    for parted, _ in forked:
        marks += [(step, f"{one.name}: {text}") for one in siblings for step, text in one.marks if step >= parted]
    curves = {one.name: one.curve(name) for one in (run, *siblings)}
    figure = learning_figure(run.signals[name], curves, marks, smooth=name == "return" and run.episodes > 0)
    return with_best(figure, name, run.state.spaces.get("best_return"))
