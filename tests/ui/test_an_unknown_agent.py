"""The pages go by a run's description, so they serve an agent that the registry does not know."""

import pytest
import streamlit as st
from loop_kit import climb, climbing, new_run, wait_for


def test_the_lab_steers_charts_and_diagnoses_it_but_cannot_resume_or_fork(runs, visit, charts, markup):
    with climbing(runs, 6_000) as folder:
        app = visit()
        assert {"return", "height", "undeclared"} <= set(charts(app))
        assert charts(app)["steps_per_second"]["title"] == "Speed"
        assert "no reward ever seen" in markup(app)
        assert {one.label for one in app.button} == {"Continue", "Step", "Stop", "Report", "New run"}
        (slider,) = app.select_slider
        assert not slider.set_value(0.1).run().exception
        wait_for(folder, settings={"learning_rate": 0.1, "gamma": 0.9})
    app = visit()
    assert ({one.label for one in app.button}, len(app.select_slider)) == ({"Rename", "Delete", "Report", "New run"}, 0)
    app.session_state["all-settings"] = True
    assert "<dt>learning_rate</dt><dd>0.1</dd>" in markup(app.run())
    assert charts(visit("compare"))["comparison"]["figure"]["data"]


@pytest.mark.parametrize(
    ("run", "titles"), [("theirs", ["Lab", "Compare"]), ("dqn", ["Lab", "Episode", "Replay", "Network", "Compare"])]
)
def test_the_navigation_shows_the_run_s_pages_and_the_others_answer(
    runs, add_run, visit, markup, monkeypatch, run, titles
):
    add_run("dqn")
    climb(new_run(runs, target=100).path)
    shown, navigation = [], st.navigation

    def spy(pages, **style):
        shown[:] = [page.title for page in pages if page.visibility == "visible"]
        return navigation(pages, **style)

    monkeypatch.setattr(st, "navigation", spy)
    assert "has no episodic memory" in markup(visit("memory", run=run))
    assert shown == titles
