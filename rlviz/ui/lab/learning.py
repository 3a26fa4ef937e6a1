"""The Lab page's charts and lists. A fork's charts also show the other runs from its checkpoint."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import streamlit as st

from rlviz.core.config.signals import TEST_RETURN
from rlviz.figures.base import short
from rlviz.figures.charts import Card
from rlviz.figures.curves import Mark, describe, describe_unmade, mark_checkpoints
from rlviz.figures.standing import best_mark, signal_card
from rlviz.runs.store.best import Best
from rlviz.runs.store.forks import parent_of
from rlviz.runs.store.runs import Listing
from rlviz.runs.store.state import RunState
from rlviz.ui.lab.dialogs import open_dialog
from rlviz.ui.server import read_only
from rlviz.ui.view import RunView, view_of
from rlviz.ui.widgets.chart import Click, show_card
from rlviz.ui.widgets.controls import live_field
from rlviz.ui.widgets.text import facts, notice_list

MOST_SIBLINGS = 3
MOST_DUE = 3
MOST_CHARTS = 24
CUT = "Some episodes were cut short, since the environment has no time limit."


def siblings_of(run: RunView, listing: Listing) -> list[RunView]:
    """The other runs that were forked from the same checkpoint as `run`.

    Those created closest in time to it come first, which puts a fork's control at the front.
    """
    own, config = run.state, listing.runs[run.name].config  # A public viewer's state has its secrets hidden.

    def origin(state: RunState) -> object:
        parent, name = state.parent or {}, parent_of(state, listing.runs)
        return listing.runs[name].created if name else parent.get("created", parent["name"]), parent["step"]

    family = {
        name: abs(state.created - own.created)
        for name, state in listing.runs.items()
        if own.parent and state.parent and state.config == config and name != run.name
        if origin(state) == origin(own)
    }
    nearest = sorted(family, key=family.__getitem__)[:MOST_SIBLINGS]
    return [view_of(run.folder.path.with_name(name)).refresh() for name in nearest]


def fork_marks(run: RunView, listing: Listing) -> list[Mark]:
    """A chart marker at the step where the run was forked, labelled with its parent's current name."""
    if not (parent := run.state.parent):
        return []
    name = parent_of(run.state, listing.runs) or f"a run that was called {parent['name']}"
    return [(parent["step"], f"forked from {name}")]


def return_chart(run: RunView, siblings: Sequence[RunView], forked: Sequence[Mark]) -> None:
    """Draw the chart of the return, on which a click on a checkpoint opens the fork dialog.

    It includes the greedy evaluations unless there are sibling forks. Then those have a chart of their own.
    """
    card, best = _card(run, siblings, forked, "return"), None if siblings else run.best()
    steps, smoothed = np.array(run.checkpoints(), float), run.curve("return").smoothed
    # Checkpoint markers are drawn on the smoothed return curve, so they need that curve to have points.
    forkable = len(steps) > 0 and len(smoothed[0]) > 0 and not read_only()

    def fork_there(click: Click) -> None:
        places = np.array([*zip(steps, np.interp(steps, *smoothed), strict=True), *([best[::-1]] if best else [])])
        if (index := click.nearest(places[:, 0], places[:, 1], within=12)) is not None:
            open_dialog("fork", run, int(places[index, 0]))

    if best:
        card.figure["data"].append(best_mark(best.step, best.value))
    if forkable:
        mark_checkpoints(card.figure, steps, np.interp(steps, *smoothed))
    for trace in card.figure["data"]:
        if trace["mode"] == "markers" or trace["name"] == "raw":  # Without these, the legend fits in one row.
            trace["showlegend"] = False
    about = ["Click a ◇ to fork there." * forkable, card.caption, _about_best(run, best), CUT * _has_cut(run)]
    show_card(
        card._replace(caption=" ".join(filter(None, about))),
        "A ▼ marks a change." * bool(run.marks),
        empty="Loading the agent…" if run.state.status == "starting" else "No episode has ended yet.",
        on_click=fork_there if forkable else None,
    )


def held_out_chart(run: RunView, siblings: Sequence[RunView], forked: Sequence[Mark]) -> None:
    if has_test(run):
        show_card(_card(run, siblings, forked, TEST_RETURN), empty="The test is played with each evaluation.")


def has_test(run: RunView) -> bool:
    return bool(run.state.config.test or len(run.curve(TEST_RETURN)))


def signal_charts(run: RunView, siblings: Sequence[RunView], forked: Sequence[Mark]) -> None:
    """Chart the agent's headline signals. If it declares none, chart every signal that the run has recorded."""
    names = [name for name in _headline(run, siblings) if any(len(one.curve(name)) for one in (run, *siblings))]
    if len(names) > MOST_CHARTS:
        names = st.multiselect("Signals", names, names[:8], max_selections=MOST_CHARTS, key=f"signals/{run.key}")
    with st.container(key="signals"):
        _charts(run, siblings, forked, names)


def more_signals(run: RunView, siblings: Sequence[RunView], forked: Sequence[Mark]) -> None:
    shown = {"return", "success_rate", TEST_RETURN, *_headline(run, siblings)}
    if not (names := [name for name in run.signals if name not in shown and len(run.curve(name))]):
        return
    panel = st.expander("More signals", icon=":material/monitoring:", key="more", on_change="rerun")
    if panel.open:
        first = [name for name in names if name.startswith("info/") and not name.endswith("/last")][:5]
        first += [name for name in names if name == "steps_per_second"]
        with panel:
            chosen = st.multiselect("Signals", names, first, max_selections=MOST_CHARTS, key=f"more/{run.key}")
            with st.container(key="more-signals"):
                _charts(run, siblings, forked, chosen)


def _headline(run: RunView, siblings: Sequence[RunView]) -> list[str]:
    names = run.state.description.headline or [name for name in run.signals if name not in ("return", "success_rate")]
    return [name for name in names if name != TEST_RETURN and (name != "eval_return" or siblings)]


def _charts(run: RunView, siblings: Sequence[RunView], forked: Sequence[Mark], names: Sequence[str]) -> None:
    for name in names:
        is_cut = name == "eval_return" and any(map(_has_cut, (run, *siblings)))
        show_card(_card(run, siblings, forked, name), CUT * is_cut, height=180)


def _has_cut(run: RunView) -> bool:
    return bool(len(run.curve("eval_cut_share")) or (run.state.score and run.state.score.cut))


def _about_best(run: RunView, best: Best | None) -> str:
    if not best:
        return ""
    fresh = f" On fresh episodes it returns {run.state.best_score}." if run.state.best_score else ""
    return f"The ★ is the best checkpoint, of step {best.step:,}.{fresh}"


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
        origin = config.task | {"preset": config.preset or "none"}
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


def _card(run: RunView, siblings: Sequence[RunView], forked: Sequence[Mark], name: str) -> Card:
    marks = [*forked, *run.marks]
    for parted, _ in forked:
        marks += [(step, f"{one.name}: {text}") for one in siblings for step, text in one.marks if step >= parted]
    return signal_card(run, name, marks, siblings, greedy=name == "return" and not siblings)
