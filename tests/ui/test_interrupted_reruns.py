"""A second gesture can end the rerun of the first at any point, even before or within its callbacks."""

from unittest.mock import Mock, patch

import pytest
import streamlit as st
from market import market
from streamlit.runtime.state.session_state import SessionState

from rlviz.core.errors import RlvizError
from rlviz.runs.store.folder import RunFolder
from rlviz.training import launch
from rlviz.ui import shell
from rlviz.ui.lab import start
from tests.ui.page_kit import named


def without_callbacks(widget):
    with patch.object(SessionState, "_call_callbacks"):
        widget.run()


@pytest.fixture
def start_run(monkeypatch):
    monkeypatch.setattr(launch, "start_run", started := Mock(side_effect=RlvizError("Not now.")))
    return started


def test_a_slider_still_writes_once(add_run, visit):
    log = RunFolder(add_run("dqn").path).log
    app = visit()
    without_callbacks(named(app.select_slider, "Prioritization α").set_value(0.2))
    assert named(app.select_slider, "Prioritization α").value == 0.2
    app.run()
    assert [(command.name, command.value) for command in log.commands()] == [("alpha", 0.2)]


def test_the_form_launches_what_it_shows(visit, start_run):
    app = visit()
    named(app.number_input, "Steps").set_value(123)
    without_callbacks(named(app.text_input, "Environment").set_value("rlviz/Chain-v0"))
    app.session_state["layers"] = True
    units = next(one for one in app.run().number_input if one.label.endswith("of layer 1"))
    app.session_state["layers"] = True
    without_callbacks(units.set_value(7))
    named(app.button, "Launch this run").click().run()
    [config], given = start_run.call_args
    assert (config.env, given["steps"]) == ("rlviz/Chain-v0", 123)
    assert 7 in config.settings["layers"][0].values()


def test_a_click_on_launch_outlasts_a_rerun_and_counts_once(visit, start_run, monkeypatch):
    app = visit()
    interruptions = [st.rerun]
    monkeypatch.setattr(start, "edit_layers", lambda *_: interruptions.pop()() if interruptions else {})
    named(app.button, "Launch this run").click().run().run()
    assert (interruptions, start_run.call_count) == ([], 1)


def test_leaving_the_form_removes_no_key_that_the_last_rerun_may_be_listing(add_run, visit):
    add_run("dqn")
    app = named(visit().button, "New run").click().run()
    with patch.object(SessionState, "__delitem__", autospec=True, side_effect=SessionState.__delitem__) as remove:
        named(app.button, "Back").click().run()
    assert named(app.button, "Delete")
    assert [call.args[1] for call in remove.call_args_list] == []


def test_a_rerun_straight_after_a_refresh_of_the_sidebar_does_not_draw_the_page_there(add_run, visit, monkeypatch):
    def after_a_fragment(main=shell.main, **options):
        st.sidebar.__enter__()
        main(**options)

    add_run("dqn")
    monkeypatch.setattr(shell, "main", after_a_fragment)
    app = visit()
    assert named(app.main.button, "Delete")
    assert "Delete" not in [button.label for button in app.sidebar.button]


def test_the_form_takes_a_test_and_a_rule_with_the_defaults_that_go_with_one(visit, start_run):
    app = visit()
    named(app.text_area, "Test arguments").set_value("split = test")
    named(app.text_input, "Start from").set_value(market("thrifty")).run()
    named(app.button, "Launch this run").click().run()
    [config], _ = start_run.call_args
    assert (config.test_env_kwargs, config.start_from) == ({"split": "test"}, "thrifty")
    assert config.settings["imitate_steps"] > 0
