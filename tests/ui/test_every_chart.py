"""What holds for each chart of each view of each page."""

import pytest

from rlviz.figures.palette import action_colour
from rlviz.ui.view import RunView

PAGES = {
    "nec": ["lab", "episode", "memory", "network", "compare"],
    "dqn": ["lab", "episode", "replay"],
    "pg": ["lab", "episode", "policy"],
}
EPISODE = {"timeline", "shares", "q"}
BY_ACTION = {
    "nec": EPISODE | {"map", "past-map", "fill"},
    "dqn": EPISODE,
    "pg": EPISODE | {"batch-probabilities", "batch-advantages", "episode-advantages"},
}


def every_view(app):
    yield app
    for chooser in [one for one in app.button_group if one.key == "view"]:
        for view in chooser.options[1:]:
            yield app.button_group(key="view").set_value(view).run()


def named_colours(trace):
    """The labels in a trace, each with the colour that it is drawn in."""
    colour = trace.get("marker", {}).get("color") or trace.get("line", {}).get("color")
    if trace["type"] != "bar":
        return [(trace.get("name"), colour)]
    labels = next((trace[part] for part in ("x", "y", "text") if isinstance(trace.get(part), list)), [])
    return zip(labels, colour, strict=True) if isinstance(colour, list) else []


@pytest.mark.parametrize("agent", PAGES)
def test_a_chart_has_a_title_help_labelled_axes_and_the_actions_own_colours(add_run, visit, charts, agent):
    names, coloured = RunView(add_run(agent).path).spaces.action_names, set()
    for page in PAGES[agent]:
        drawn = [chart for app in every_view(visit(page, colour="action")) for chart in charts(app).values()]
        assert len(drawn) > 1, page
        for chart in drawn:
            key, (traces, layout) = chart["key"], (chart["figure"]["data"], chart["figure"]["layout"])
            assert chart["title"], key
            assert chart["help"].endswith("."), key
            for trace in traces:
                across, up = trace.get("xaxis", "x")[1:], trace.get("yaxis", "y")[1:]
                assert layout[f"xaxis{across}"]["title"]["text"], key
                # Panels that stand side by side share the label of the first.
                assert layout["yaxis" if across else f"yaxis{up}"]["title"]["text"], key
                for label, colour in named_colours(trace):
                    if label in names:
                        assert colour == action_colour(names.index(label)), key
                        coloured.add(key)
    assert coloured == BY_ACTION[agent]
