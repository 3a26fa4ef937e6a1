"""The Replay page's charts: what the priorities are, and whether they are doing anything."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import streamlit as st

from rlviz.analysis.priorities import Concentration, concentration, probabilities_at
from rlviz.figures import replay as figures
from rlviz.figures.base import Figure, short
from rlviz.figures.curves import lines_figure
from rlviz.tree import Tree
from rlviz.ui.trees import Snapshot
from rlviz.ui.view import RunView
from rlviz.ui.widgets.chart import NOTHING, chart, signal_chart
from rlviz.ui.widgets.live import latest_snapshot, live
from rlviz.ui.widgets.text import facts, notice, stats

HEIGHT = 230
NO_UPDATE = "Nothing has been drawn yet."
SNAPSHOT_CHARTS: dict[str, tuple[Callable[[Tree], Figure], str, str]] = {
    "priorities": (
        figures.priorities_figure,
        "Priorities",
        "Raw, before α. The wider they spread, the more α matters. New transitions enter at the far right.",
    ),
    "ages": (
        figures.ages_figure,
        "Priority against age",
        f"Up to {figures.MOST_POINTS:,} transitions. An old one with a low priority may never be looked at again.",
    ),
    "td-errors": (
        figures.td_errors_figure,
        "TD errors",
        "Each transition's error when it was last drawn. Right of zero, things went better than Q expected.",
    ),
    "weights": (
        figures.weights_figure,
        "Importance weights",
        "Each transition's weight when it was last drawn. Likely transitions get small ones; at β 0, all are 1.",
    ),
    "samples": (
        figures.samples_figure,
        "Times drawn",
        "How often each transition has been drawn. A long tail is a few that are replayed again and again.",
    ),
    "staleness": (
        figures.staleness_figure,
        "Stored priority against a fresh TD error",
        "A uniform sample. Fresh priorities lie along a rising line; at the bottom right are surprises being missed.",
    ),
}


@live
def priorities(run: RunView) -> None:
    if not (snapshot := filled_snapshot(run)):
        return
    _headline(snapshot)
    for pair in (("priorities", "ages"), ("td-errors", "weights")):
        _side_by_side(*(partial(_snapshot_chart, snapshot, key) for key in pair))
    _positions(run, snapshot)
    _side_by_side(partial(_snapshot_chart, snapshot, "samples"), partial(_evicted, run, snapshot))


@live
def effect(run: RunView) -> None:
    if not (snapshot := filled_snapshot(run)):
        return
    _preview(run, snapshot)
    size, shares = run.signals["effective_sample_size"], "Uniform replay gives them 1% and 10% of the draws."
    _side_by_side(
        partial(_lines, run, [size.name, "transitions"], size.title, size.help),
        partial(_lines, run, ["top_1_share", "top_10_share"], "The likeliest 1% and 10%", shares),
    )
    rewarding = "Those whose own reward is positive or above the median. Uniform replay draws them as it stores them."
    terminal = (
        "Those that reach an episode's end. They anchor every other value, since no estimate closes their return."
    )
    _side_by_side(
        partial(_lines, run, ["rewarding_drawn", "rewarding_stored"], "Rewarding transitions", rewarding),
        partial(_lines, run, ["terminal_drawn", "terminal_stored"], "Terminal transitions", terminal),
    )
    _side_by_side(
        partial(_snapshot_chart, snapshot, "staleness"), partial(signal_chart, run, "priority_staleness", height=HEIGHT)
    )


@live
def learning(run: RunView) -> None:
    _lines(run, ["q", "q_ceiling"], "Q and its ceiling", run.signals["q_ceiling"].help)
    for pair in (("overestimation", "action_gap"), ("td_error", "importance_weight")):
        _side_by_side(*(partial(signal_chart, run, name) for name in pair))
    no_sigma = NOTHING if run.state.settings["noisy"] else "This run has no noisy layers. Start one with noisy on."
    _side_by_side(partial(signal_chart, run, "beta"), partial(signal_chart, run, "sigma", empty=no_sigma))


def filled_snapshot(run: RunView) -> Snapshot | None:
    """The latest snapshot if its replay holds anything. Otherwise the page says why not."""
    snapshot = latest_snapshot(run)
    if snapshot and not snapshot.tree["rows"]:
        notice("The replay is empty. A transition enters once its n-step return is known.")
        return None
    return snapshot


def _side_by_side(*parts: Callable[[], None]) -> None:
    for column, draw in zip(st.columns(len(parts)), parts, strict=True):
        with column:
            draw()


@lru_cache(maxsize=len(SNAPSHOT_CHARTS))
def _figure(snapshot: Snapshot, key: str) -> Figure:
    return SNAPSHOT_CHARTS[key][0](snapshot.tree)


def _snapshot_chart(snapshot: Snapshot, key: str) -> None:
    _, title, about = SNAPSHOT_CHARTS[key]
    chart(_figure(snapshot, key), key=key, title=title, help=about, height=HEIGHT, empty=NO_UPDATE)


def _lines(run: RunView, names: Sequence[str], title: str, about: str) -> None:
    curves = {run.signals[name].title: run.curve(name) for name in names}
    lines = lines_figure(curves, run.signals[names[0]].unit, run.marks)
    lines["layout"]["yaxis"]["rangemode"] = "tozero"
    chart(lines, key=names[0], title=title, help=about, height=HEIGHT)


@lru_cache(maxsize=4)
def _concentration(snapshot: Snapshot, alpha: float) -> Concentration:
    return concentration(probabilities_at(snapshot.tree["table"]["priority"], alpha))


def _headline(snapshot: Snapshot) -> None:
    tree = snapshot.tree
    now = _concentration(snapshot, tree["alpha"])
    stats(
        {
            "Transitions": f"{tree['rows']:,} of {tree['capacity']:,}",
            "Effective sample size": f"{now.effective_size:,.0f}",
            "Draws on the top 1%": f"{now.top_1_share:.1%}",
            "Draws on the top 10%": f"{now.top_10_share:.1%}",
            "Never drawn": f"{(tree['table']['samples'] == 0).mean():.1%}",
        }
    )


def _positions(run: RunView, snapshot: Snapshot) -> None:
    about = "Writes climb the buffer and wrap round. A stripe that stays bright is a stretch that Q has yet to learn."
    positions = figures.positions_figure([one.tree for one in run.timeline(snapshot)], run.marks)
    chart(positions, key="positions", title="Priority by buffer position", help=about, height=HEIGHT)


def _evicted(run: RunView, snapshot: Snapshot) -> None:
    signal = run.signals["evicted_unseen"]
    shares = lines_figure({signal.title: run.curve(signal.name)}, signal.unit, run.marks)
    shares["layout"]["yaxis"]["rangemode"] = "nonnegative"
    room = snapshot.tree["capacity"] - snapshot.tree["rows"]
    empty = f"Nothing has been overwritten: there is room for {room:,} more." if room else NOTHING
    chart(shares, key=signal.name, title=signal.title, help=signal.help, height=HEIGHT, empty=empty)


@lru_cache(maxsize=2)
def _shares(snapshot: Snapshot, alpha: float) -> Figure:
    table, now = snapshot.tree["table"], snapshot.tree["alpha"]
    other = probabilities_at(table["priority"], alpha)
    return figures.shares_figure({f"now, α {short(now)}": table["probability"], f"preview, α {short(alpha)}": other})


def _preview(run: RunView, snapshot: Snapshot) -> None:
    left, right = st.columns([1, 2])
    with left, st.container(border=True, height="stretch"):
        alpha = st.slider("Preview another α", 0.0, 2.0, 1.0, 0.05, key="preview_alpha", bind="query-params")
        now, other = _concentration(snapshot, snapshot.tree["alpha"]), _concentration(snapshot, alpha)
        facts(
            {
                "α": f"{short(snapshot.tree['alpha'])} → {short(alpha)}",
                "Effective sample size": f"{now.effective_size:,.0f} → {other.effective_size:,.0f}",
                "Top 1%": f"{now.top_1_share:.1%} → {other.top_1_share:.1%}",
                "Top 10%": f"{now.top_10_share:.1%} → {other.top_10_share:.1%}",
            }
        )
        st.caption("Today's priorities, drawn with another α. The run does not change; the sidebar's α steers it.")
    with right:
        about = "The further a curve lies above the uniform one, the more the draws crowd onto a few transitions."
        chart(_shares(snapshot, alpha), key="shares", title="Where the draws go", help=about, height=HEIGHT)
