"""Charts and tables of a recorded episode: its timeline, the share of each action, and the numbers at each step."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rlviz.core.tree import Tree
from rlviz.envs import Spaces
from rlviz.figures import recorded_episode as reading
from rlviz.figures.actions import MOST_NAMED, ActionView, Strip, action_view, along, lines_of
from rlviz.figures.base import SILENT, Figure, axis, figure, short, upright
from rlviz.figures.charts import VIDEO, ChartedRun, declared
from rlviz.figures.curves import line
from rlviz.figures.memory_map import pin
from rlviz.figures.palette import GREY, INK, ORANGE, RED, faded, series_colour

STRIP_PIXELS, GAP = 66, 0.18
LONGEST_LABEL = 14
Terms = Mapping[str, float]


def about_episode(episode: Tree, kind: str = "greedy") -> str:
    kept, length = len(episode["actions"]), episode["length"]
    start = f", of which the first {kept:,} were kept" * (kept < length)
    kind += " test" * bool((episode.get("origin") or {}).get("test"))
    return (
        f"A {kind} episode from step {episode['step']:,}: return {short(episode['return'])} in {length:,} steps{start}"
    )


def timeline_figure(
    view: ActionView,
    episode: Tree,
    terms: Terms,
    features: Iterable[int],
    t: int | None = None,
    beside: tuple[str, Tree] | None = None,
    parted: int | None = None,
) -> Figure:
    """A stack of small charts along an episode: action, action scores or value, reward, and the given features.

    `t` marks the selected step. `beside` is another policy's name and episode, drawn with dotted lines, and `parted`
    marks the first step at which the two take different actions. The steps that show a finding are shaded.
    """
    players = [("agent", episode), *filter(None, [beside])]
    strips = view.strips(players)
    if chosen_by := reading.preferences(episode):
        strips.append(Strip(chosen_by[0], view.preferences(episode, chosen_by[1])))
    elif "value" in episode["reasons"]:
        strips.append(Strip("value", lines_of(players[:1], "value", [episode["reasons"]["value"]])))
    parts = enumerate(reading.terms(episode, terms).items(), 1)
    strips.append(Strip("reward", lines_of(players, "reward", [tree["rewards"] for _, tree in players])))
    if drawn_terms := [along(label, values, series_colour(-index)) for index, (label, values) in parts]:
        strips.append(Strip("its terms", drawn_terms))
    for feature in features:
        name = view.spaces.feature_names[feature]
        strips.append(Strip(name, lines_of(players, name, [tree["observations"][:, feature] for _, tree in players])))

    shapes = [
        upright(at, colour, dash, 2)
        for at, colour, dash in [(t, GREY, "solid"), (parted, RED, "dash")]
        if at is not None
    ]
    if finding := episode.get("finding"):
        first, last = finding["steps"]
        shade = {"type": "rect", "x1": last + 0.5, "fillcolor": faded(ORANGE, 0.12), "layer": "below"}
        shapes.append(upright(first - 0.5, ORANGE, width=0) | shade)
    steps = max(len(tree["actions"]) for _, tree in players)
    across = {"range": [-0.5, steps - 0.5], "hoverformat": "d", "anchor": "free", "position": 0} | (
        {"dtick": 1} if steps < 8 else {}
    )
    drawn = figure([], "step of the episode", "", xaxis=across, shapes=shapes, hovermode="x", showlegend=True)
    for index, (label, traces, own_axis) in enumerate(strips):
        number = str(index + 1) if index else ""
        strip: dict[str, Any] = axis(label if len(label) <= LONGEST_LABEL else f"{label[: LONGEST_LABEL - 1]}…") | {
            "nticks": 3
        }
        strip["title"]["font"] = {"size": 10}
        domain = [max(0, 1 - (index + 1) / len(strips)), 1 - (index + GAP) / len(strips)]
        drawn["layout"][f"yaxis{number}"] = strip | own_axis | {"domain": domain, "fixedrange": True}
        drawn["data"] += [trace | {"yaxis": f"y{number}"} for trace in traces]
    drawn["layout"] |= {"barmode": "overlay", "bargap": 0.1 if steps < 100 else 0}
    drawn["layout"]["height"] = 80 + STRIP_PIXELS * len(strips)
    return drawn


@declared("episode/timeline", "The episode", VIDEO)
def timeline(
    run: ChartedRun, episode: Tree, features: Iterable[int] | None = None, view: ActionView | None = None, **marked: Any
) -> Figure:
    spaces = run.folder.spaces
    features = range(len(spaces.feature_names[:8])) if features is None else features
    return timeline_figure(view or action_view(spaces), episode, run.state.reward_terms, features, **marked)


@declared("episode/shares", "Each action's share", VIDEO)
def shares(
    run: ChartedRun, episode: Tree, beside: tuple[str, Tree] | None = None, view: ActionView | None = None
) -> Figure:
    """The share of this episode's steps on which each action, or each value of one of its dimensions, was taken."""
    return (view or action_view(run.folder.spaces)).shares([("agent", episode), *filter(None, [beside])])


def action_map_figure(view: ActionView, told: Tree | None, features: Sequence[int], path: np.ndarray, t: int) -> Figure:
    """A grid over two features, coloured by the greedy action, with the episode's path through it drawn on top.

    `told` is the agent's answer to "action_map". Without it the figure is empty.
    """
    if traces := view.regions(told) if told else []:
        x, y = path[:, list(features)].T
        traces.append(line("episode", x, y, faded(INK, 0.6), 1, mode="lines", **SILENT))
        traces.append(pin(path[t, list(features)].tolist(), "this step"))
    return figure(traces, *(view.spaces.feature_names[one] for one in features), yaxis={"showgrid": False})


def step_columns(spaces: Spaces, episode: Tree, terms: Terms) -> dict[str, np.ndarray]:
    """An episode as named table columns, with a row for each step: action, reward, its terms, features and scores.

    A feature whose name is already a column's gets the prefix "feature".
    """
    columns = {
        "step": np.arange(len(episode["actions"])),
        **_action_columns(spaces, episode),
        "reward": episode["rewards"],
        **reading.terms(episode, terms),
    }
    if chosen_by := reading.preferences(episode):
        scores = dict(zip(spaces.action_names[:MOST_NAMED], chosen_by[1].T, strict=False))
    features = zip(spaces.feature_names, episode["observations"].T, strict=False)
    columns |= {"feature " * (name in columns) + name: values for name, values in features}
    return columns | ({f"{chosen_by[0]} of {name}": values for name, values in scores.items()} if chosen_by else {})


def step_facts(spaces: Spaces, episode: Tree, t: int, terms: Terms, gamma: float) -> dict[str, str]:
    """The action, reward, TD error and features of step `t`, as text by label. It is empty past the last step."""
    if t >= len(episode["actions"]):
        return {}
    numbers = {
        "reward": episode["rewards"],
        **reading.terms(episode, terms),
        "return so far": episode["rewards"].cumsum(),
    }
    if (errors := reading.surprises(spaces, episode, gamma)) is not None:
        numbers["TD error"] = errors
    actions = [(name, values[t]) for name, values in _action_columns(spaces, episode).items()][:MOST_NAMED]
    facts = {name: one if isinstance(one, str) else short(one.item()) for name, one in actions}
    facts |= {label: short(values[t].item()) for label, values in numbers.items()}
    features = zip(spaces.feature_names[:MOST_NAMED], episode["observations"][t], strict=False)
    return facts | {"feature " * (name in facts) + name: short(value.item()) for name, value in features}


def _action_columns(spaces: Spaces, episode: Tree) -> dict[str, np.ndarray]:
    columns = action_view(spaces).columns(episode)
    return {"action " * (name in ("step", "reward")) + name: values for name, values in columns.items()}
