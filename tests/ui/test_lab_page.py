import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

import rlviz
from rlviz.agents.registry import AGENTS
from rlviz.runs.store import forks
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.runs import delete_run, rename_run
from rlviz.training import launch
from rlviz.ui import server
from rlviz.ui.view import RunView
from rlviz.ui.widgets.controls import slider_stops
from rlviz.ui.widgets.text import code
from tests.ui.page_kit import keyed, sent_to

MARKUP = "<img src=x> ![a](b) `c`"


def named(widgets, label):
    return next(widget for widget in widgets if widget.label == label)


def waiting(run):
    return [(command.name, command.value) for command in RunFolder(run.path).log.commands()]


@pytest.fixture
def resumed(monkeypatch):
    """Which runs the page asked to train, and how far. The browser tests start real workers."""
    asked = {}
    monkeypatch.setattr(launch, "resume_run", lambda folder, steps: asked.update({folder.name: steps}))
    return asked


@pytest.fixture
def live_run(add_run):
    """A run that looks live, with this test holding its worker's lock."""
    run = add_run("dqn")
    folder = RunFolder(run.path)
    with folder.claimed():
        folder.log.update({"status": "running", "target": 2_000, "speed": 10, "activity": "taking a checkpoint"})
        folder.log.update({"updated": time.time() + 3_600})
        yield run


@pytest.mark.parametrize(
    ("agent", "own", "memory"),
    [
        ("nec", "q", ["memory-map", "memory-ages", "memory-hits"]),
        ("dqn", "q", ["replay-ages", "replay-priorities", "replay-samples"]),
        ("pg", "entropy", []),
    ],
)
def test_every_chart_has_data(add_run, visit, charts, agent, own, memory):
    add_run(agent)
    drawn = charts(visit())
    assert list(drawn) == ["return", *memory, "loss", own]
    assert all(chart["figure"]["data"] and chart["help"] for chart in drawn.values())


def test_the_url_picks_the_run_and_a_wrong_name_gets_a_hint(add_run, visit, markup):
    add_run("dqn", "first")
    RunFolder(add_run("dqn", "second").path).log.update({"created": 2e10})
    assert visit().selectbox("run").value == "second"
    assert visit(run="first").selectbox("run").value == "first"
    assert "Did you mean &#x27;first&#x27;?" in markup(visit(run="frist"))


def test_a_page_that_does_not_apply_offers_a_run_that_fits(add_run, visit, markup):
    add_run("dqn"), add_run("pg")
    app = visit("replay", run="pg")
    assert "pg (Policy gradient) has no prioritized replay" in markup(app)
    assert keyed(app, "open/dqn").click().run().selectbox("run").value == "dqn"


def test_a_slider_writes_once_and_says_what_it_waits_for(live_run, visit, markup):
    app = visit()
    assert waiting(live_run) == []
    named(app.select_slider, "Prioritization α").set_value(0.2).run().run()
    assert waiting(live_run) == [("alpha", 0.2)]
    assert "0.6 for now: the worker is taking a checkpoint" in markup(app)


@pytest.mark.parametrize(("keys", "offered"), [("principal", False), ("learned", True)])
def test_neither_a_slider_nor_the_doctor_offers_a_setting_without_effect(keys, offered, runs, visit):
    settings = {"keys": keys, "learning_rate": 1e-9, "eval_every": 0, "final_episodes": 2}
    run = rlviz.train("nec", "benchmarks/catch.py:Catch", 60, settings=settings, runs=runs)
    assert ("Learning rate" in [slider.label for slider in visit().select_slider]) == offered
    assert run.diagnose()["message"].str.contains("set learning_rate").any() == offered


def test_a_stale_tab_follows_a_change_and_overwrites_nothing(add_run, visit):
    run = add_run("dqn")
    app = visit()
    run.set(alpha=0.123456)
    assert named(app.run().select_slider, "Prioritization α").value == 0.123456
    assert waiting(run) == [("alpha", 0.123456)]


def test_a_change_is_acknowledged_and_marked_and_auto_restores_the_schedule(add_run, visit, markup, charts):
    run = add_run("dqn")
    app = visit()
    assert f"{AGENTS['dqn'].settings.parse(run.settings).epsilon_at(1_000):.3f} by its schedule" in markup(app)
    named(app.select_slider, "Exploration ε").set_value(0.25).run()
    assert "auto until the run resumes" in markup(app)
    run.resume(1_010)
    assert "0.25 in force since step 1,000" in markup(app.run())
    assert [shape["x0"] for shape in charts(app)["loss"]["figure"]["layout"]["shapes"]] == [1_000]
    named(app.select_slider, "Exploration ε").set_value("auto").run()
    assert waiting(run) == [("epsilon", "auto")]


@pytest.mark.parametrize("agent", AGENTS)
def test_every_stop_of_every_slider_is_a_valid_setting(agent):
    settings = AGENTS[agent].settings
    for name, declared in settings.declarations().items():
        for stop in slider_stops(declared, declared.default) if declared.param.slider else ():
            assert getattr(settings().changed({name: stop}), name) == stop


def test_any_live_setting_can_be_typed_and_a_bad_value_is_refused(add_run, visit, markup):
    run = add_run("dqn")
    app = visit()

    def enter(text):
        app.session_state["all-settings"] = True
        named(app.run().text_input, "gamma").set_value(text)
        app.session_state["all-settings"] = True
        app.run()

    enter("2")
    assert "gamma must be a number from 0 to 1" in markup(app)
    enter("9e-1")
    assert waiting(run) == [("gamma", 0.9)]


def test_the_toolbar_sends_its_commands(live_run, visit, markup):
    app = visit()
    assert "1 min 40 s" in markup(app)
    named(app.selectbox, "Speed limit").set_value(30).run()
    for label in ("Pause", "Step", "Stop"):
        named(app.button, label).click().run()
    assert waiting(live_run) == [("speed_limit", 30), ("pause", None), ("advance", 100), ("stop", None)]


def test_only_a_worker_that_is_deaf_to_a_stop_can_be_forced(live_run, visit):
    RunFolder(live_run.path).log.update({"updated": 0})
    app = visit()
    assert "Force stop" not in [button.label for button in app.button]
    assert named(named(app.button, "Stop").click().run().run().button, "Force stop")


def test_a_silent_worker_is_not_shown_as_running(live_run, visit, markup):
    assert "Running</span>" in markup(visit())
    RunFolder(live_run.path).log.update({"updated": time.time() - 7_200, "activity": ""})
    html = markup(visit())
    assert "Silent</span>" in html
    assert "silent for 2 h 0 min. Its environment may be hanging." in html
    assert "Steps a second</dt><dd>–" in html
    assert "Time left" not in html


@pytest.mark.parametrize(("target", "total"), [(1_000, 1_200), (60_000, 60_200)])
def test_training_more_goes_beyond_the_target_and_never_lowers_it(add_run, visit, resumed, target, total):
    RunFolder(add_run("dqn").path).log.update({"target": target})
    app = visit()
    named(app.number_input, f"Steps beyond {target:,}").set_value(200)
    named(app.button, "Train").click().run()
    assert resumed == {"dqn": total}


def test_the_final_score_is_quoted_with_its_error_and_ends_the_curve(add_run, visit, markup, charts):
    folder = RunFolder(add_run("dqn").path)
    folder.log.update({"score": None}, metrics=[(1_000, "eval_return", 9e9)])
    logged = RunView(folder.path).refresh().curve("eval_return")
    folder.log.update({"score": {"returns": [10.0, 20.0, 30.0, 40.0], "cut": 0}})
    curve = RunView(folder.path).refresh().curve("eval_return")
    assert (curve.steps[0], curve.values[0]) == (500, logged.values[0])
    assert (curve.steps[-1], curve.last, curve.values.max() < 9e9) == (1_000, 25, True)
    app = visit()
    assert "<dd>25<small>4 episodes</small>" in markup(app), "too few to quote an error"
    folder.log.update({"score": {"returns": [10.0, 20.0, 30.0, 40.0] * 5, "cut": 0}})
    assert "25 ± 2.6<small>standard error, 20 episodes</small>" in markup(app.run())
    folder.log.update({"score": {"returns": [25.0] * 8, "identical": True}})
    assert "<dd>25<small>one episode, the same in all 8 tries</small>" in markup(app.run())
    assert "cut short" not in charts(app)["return"]["help"]


@pytest.mark.parametrize(
    ("score", "rows", "remark"),
    [
        ({"returns": [3.0], "cut": 1}, [], "<dd>3<small>1 episode, 1 cut short"),
        (None, [(1_001, "eval_return", 7), (1_001, "eval_cut_share", 0.5)], "<dd>7<small>50% of episodes cut short"),
        (None, [(1_001, "eval_cut_share", 0.5), (1_002, "eval_return", 7)], "<dd>7</dd>"),
    ],
)
def test_episodes_that_were_cut_short_are_owned_up_to(add_run, visit, markup, charts, score, rows, remark):
    RunFolder(add_run("dqn").path).log.update({"score": score}, metrics=rows)
    app = visit()
    assert remark in markup(app)
    assert "cut short" in charts(app)["return"]["help"]


def test_changes_that_are_due_are_listed_and_retyping_a_value_leaves_them(add_run, visit, markup):
    parent = add_run("dqn")
    parent.set(alpha=0.2, gamma=0.5)
    control = forks.fork(RunFolder(parent.resume(1_010).path), "control", 500, control=True)
    app = visit(run="control")
    assert "At step 1,000: alpha → 0.2" in markup(app)
    assert "0.6 until step 1,000, then 0.2" in markup(app)
    app.session_state["changes"] = True
    assert ["due at 1,000", "gamma → 0.5"] in app.run().dataframe[0].value.values.tolist()
    view = RunView(control.path)
    view.set(gamma=parent.changes().set_index("name")["old"]["gamma"], alpha=0.3)
    assert [(one.name, one.at) for part in view.refresh().unmade for one in part] == [("alpha", None), ("gamma", 1_000)]


@pytest.mark.posix
def test_names_errors_and_notes_stay_text(add_run, visit, markup):
    RunFolder(add_run("dqn", MARKUP).path).log.update({"status": "failed", "error": MARKUP, "notes": [MARKUP]})
    html = markup(visit())
    assert html.count("&lt;img src=x&gt;") == 4, "the title, the error, the verdict that quotes it, and the note"
    assert "<img src=x>" not in html
    assert code(MARKUP) == f"`` {MARKUP} ``"


def test_stray_and_newer_folders_are_mentioned_and_harm_nothing(add_run, visit, runs, charts, markup):
    add_run("dqn")
    (runs / "stray").mkdir()
    with closing(sqlite3.connect(add_run("dqn", "future").path / "run.db")) as db:
        db.execute("PRAGMA user_version = 99")
    app = visit(run="future")
    assert "Upgrade rlviz" in markup(app)
    assert "stray is not a run" in app.sidebar.text[0].value
    assert charts(app)["return"]["figure"]["data"]


def test_the_video_is_sent_only_when_the_browser_asks(add_run, visit):
    add_run("dqn")
    [sent] = sent_to(visit(), "rlviz_player")
    assert sent["latest"]["address"].startswith("./files/")
    assert len(json.dumps(sent)) < 1_000


def test_a_fork_and_its_control_start_together_and_share_the_charts(add_run, visit, charts, resumed, runs):
    add_run("dqn")
    app = named(visit().button, "Fork").click().run()
    named(app.selectbox, "From the checkpoint").set_value(500).run()
    named(app.text_input, "alpha").set_value("0")
    named(app.button, "Run the fork and its control").click().run()
    assert resumed == {"dqn-fork-1": 1_000, "dqn-control-1": 1_000}
    assert [rlviz.open_run(runs / name).settings["alpha"] for name in resumed] == [0, 0.6]
    assert app.selectbox("run").value == "dqn-fork-1"
    assert {trace["name"] for trace in charts(app)["loss"]["figure"]["data"]} == set(resumed)


def test_a_fork_with_a_bad_value_makes_no_run(add_run, visit, markup, runs):
    add_run("dqn")
    app = named(visit().button, "Fork").click().run()
    named(app.text_input, "alpha").set_value("-1")
    assert "alpha must be" in markup(named(app.button, "Run the fork and its control").click().run())
    assert [path.name for path in runs.iterdir()] == ["dqn"]


def test_the_fork_dialog_keeps_what_was_typed_and_wants_a_change(add_run, visit, markup, resumed, runs):
    add_run("dqn").set(alpha=0.2, learning_rate=0.5)
    rlviz.open_run(runs / "dqn").resume(1_250)
    app = named(visit().button, "Fork").click().run()
    assert "Nothing is changed" in markup(named(app.button, "Run the fork and its control").click().run())
    named(app.text_input, "alpha").set_value("0.9")
    named(app.number_input, "Train both to step").set_value(1_300).run()
    named(app.selectbox, "From the checkpoint").set_value(500).run()
    assert named(app.text_input, "learning_rate").value != "0.5"
    named(app.button, "Run the fork and its control").click().run()
    assert resumed == {"dqn-fork-1": 1_300, "dqn-control-1": 1_300}
    assert rlviz.open_run(runs / "dqn-fork-1").changes().values.tolist() == [[500, "alpha", 0.6, 0.9]]


def test_a_fork_and_its_control_take_the_waiting_changes(add_run, visit, markup, resumed, runs):
    add_run("dqn").set(alpha=0.2)
    app = named(visit().button, "Fork").click().run()
    assert "waiting in this run:\nalpha → 0.2" in markup(app)
    named(app.text_input, "learning_rate").set_value("0.5")
    named(app.button, "Run the fork and its control").click().run()
    assert [rlviz.open_run(runs / name).settings["alpha"] for name in resumed] == [0.2, 0.2]


def test_forks_know_their_parent_and_each_other_and_mark_the_controls_changes(add_run, visit, charts, runs):
    def drawn():
        figure = charts(visit(run="fork"))["loss"]["figure"]
        pins = [pin["hovertext"] for pin in figure["layout"]["annotations"]]
        return {trace["name"] for trace in figure["data"]}, pins

    add_run("dqn").set(alpha=0.2)
    parent = RunFolder(rlviz.open_run(runs / "dqn").resume(1_010).path)
    forks.fork(parent, "fork", 750)
    parent = rename_run(parent, "renamed")
    rlviz.open_run(forks.fork(parent, "control", 750, control=True).path).resume(1_010)
    namesake = RunFolder(add_run("dqn").path)
    namesake.log.update({"created": 1.0})
    forks.fork(namesake, "stranger", 750)
    pins = ["step 750<br>forked from renamed", "step 1,000<br>control: alpha: 0.6 → 0.2"]
    assert drawn() == ({"fork", "control"}, pins)
    delete_run(parent)
    assert drawn() == ({"fork", "control"}, ["step 750<br>forked from a run that was called dqn", pins[1]])


def test_a_dialog_holds_its_run_through_a_rename_and_a_reused_name(add_run, visit, runs):
    folder = RunFolder(add_run("dqn", "doomed").path)
    app = named(visit().button, "Delete").click().run()
    rename_run(folder, "moved")
    add_run("pg", "doomed")
    assert app.run().selectbox("run").value == "moved"
    named(app.button, "Delete for good").click().run()
    assert [path.name for path in runs.iterdir()] == ["doomed"]


@pytest.mark.parametrize(
    ("opener", "last"),
    [("Delete", "Delete for good"), ("Rename", "Rename the run"), ("Fork", "Run the fork and its control")],
)
def test_a_dialog_whose_run_is_gone_leaves_its_copy_alone(add_run, visit, markup, runs, opener, last):
    folder, _ = RunFolder(add_run("dqn").path), add_run("dqn", "backup")
    app = named(visit(run="dqn").button, opener).click().run()
    delete_run(folder)
    assert "has been deleted meanwhile" in markup(named(app.button, last).click().run())
    assert [path.name for path in runs.iterdir()] == ["backup"]


def test_a_late_gesture_never_reaches_the_run_that_took_the_name(add_run, visit, resumed):
    folder = RunFolder(add_run("dqn").path)
    folder.log.update({"target": 5_000})
    app = visit()
    delete_run(folder)
    other = add_run("dqn")
    RunFolder(other.path).log.update({"created": 1.0, "target": 5_000})
    named(app.select_slider, "Prioritization α").set_value(0.2)
    assert not named(app.button, "Resume").click().run().exception
    assert (waiting(other), resumed) == ([], {})


def test_renaming_refuses_a_taken_name(add_run, visit, markup, runs):
    add_run("dqn"), add_run("dqn", "taken")
    app = named(visit(run="dqn").button, "Rename").click().run()
    named(app.text_input, "New name").set_value("taken")
    assert "is taken" in markup(named(app.button, "Rename the run").click().run())
    named(app.text_input, "New name").set_value("free")
    assert named(app.button, "Rename the run").click().run().selectbox("run").value == "free"
    assert sorted(path.name for path in runs.iterdir()) == ["free", "taken"]


def test_deleting_asks_first(add_run, visit):
    run = add_run("dqn")
    app = named(visit().button, "Delete").click().run()
    assert run.path.exists()
    named(app.button, "Delete for good").click().run()
    assert not run.path.exists()
    assert named(app.button, "Start")


def test_the_start_screen_has_a_worker_stand_by_unless_it_is_public(visit, monkeypatch):
    expected = []
    monkeypatch.setattr(launch, "expect_run", lambda: expected.append(server.read_only()))
    visit()
    monkeypatch.setenv(server.PUBLIC_VARIABLE, "1")
    visit()
    assert set(expected) == {False}


def test_the_form_builds_the_recipe(visit, add_run, monkeypatch):
    started = []

    def start_run(config, root, name, steps, device):
        started.append((config, name, steps, device))
        return RunFolder(add_run("dqn", name).path)

    monkeypatch.setattr(launch, "start_run", start_run)
    app = visit()
    named(app.text_area, "Environment arguments").set_value("length = 4\n")
    named(app.text_input, "neighbours").set_value("7")
    named(app.text_input, "Name").set_value("mine")
    named(app.number_input, "Steps").set_value(123).run()
    add_run("pg")  # Neither a run that appears nor another environment drops what was typed.
    named(app.text_input, "Environment").set_value("rlviz/Chain-v0").run()
    named(app.button, "Launch this run").click().run()
    [(config, *rest)] = started
    assert (config.agent, config.preset, config.env_kwargs) == ("nec", "chain", {"length": 4})
    assert (
        config.settings
        == AGENTS["nec"].settings.parse({**AGENTS["nec"].preset("chain").settings, "neighbours": 7}).model_dump()
    )
    assert (rest, app.selectbox("run").value) == (["mine", 123, "auto"], "mine")


@pytest.mark.parametrize(
    ("label", "text", "cause"), [("gamma", "7", "gamma must be"), ("Name", "../up", "like a path")]
)
def test_the_form_names_a_mistake_and_makes_no_run(visit, markup, runs, label, text, cause):
    app = visit()
    named(app.text_input, label).set_value(text)
    assert cause in markup(named(app.button, "Launch this run").click().run())
    assert not runs.exists()


def test_in_a_public_viewer_nothing_can_be_changed(add_run, visit, charts, monkeypatch):
    run = add_run("dqn")
    monkeypatch.setenv("RLVIZ_PUBLIC", "1")
    app = visit()
    assert charts(app)["return"]["figure"]["data"]
    assert [one.label for one in app.button] == ["Report"]
    assert {slider.disabled for slider in app.select_slider} == {True}
    with pytest.raises(rlviz.RlvizError, match="read-only"):
        RunView(run.path).set(alpha=0)
    assert waiting(run) == []


def test_only_a_server_on_the_network_takes_any_host_header():
    assert "--server.allowedHosts=*" not in server.server_options(None, "127.0.0.1", open_browser=False)
    assert "--server.allowedHosts=*" in server.server_options(None, "0.0.0.0", open_browser=False)


def test_the_server_imports_no_torch_numba_or_environment(add_run, runs, tmp_path):
    (tmp_path / "theirs.py").write_text("raise SystemExit('The environment was imported.')")
    for agent in AGENTS:
        folder = RunFolder(add_run(agent).path)
        folder.log.update({"recipe": folder.log.facts()["recipe"] | {"env": f"{tmp_path / 'theirs.py'}:Env"}})
    script = """
import sys
from streamlit.testing.v1 import AppTest
import rlviz.cli
from rlviz.ui.server import APP
for page, run in [("lab", "nec"), ("memory", "nec"), ("replay", "dqn"), ("policy", "pg"), ("network", "dqn")]:
    app = AppTest.from_file(str(APP), default_timeout=120)
    app.query_params["run"] = run
    assert not app.switch_page(f"pages/{page}.py").run().exception, page
print([name for name in sys.modules if name in ("torch", "numba") or name.startswith("rlviz.envs.tasks")])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=server.APP.parent)
    assert result.stdout.strip() == "[]", result.stderr
