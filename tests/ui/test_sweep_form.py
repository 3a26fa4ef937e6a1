import pytest
from compare_kit import write_run
from run_kit import until

from rlviz import RlvizError
from rlviz.experiments.sweep import Place, list_sweeps, make_plan
from rlviz.experiments.sweep.claim import claimed
from rlviz.experiments.sweep.record import News
from tests.ui.page_kit import keyed, named


def statuses(runs):
    (sweep,) = list_sweeps(runs)
    return sweep.live, [one.status for one in sweep.statuses().values()]


def field(app, label):
    return next(one for one in (*app.text_input, *app.number_input) if one.label == label)


def claim_only(root, plan, name, place, **options):
    """In place of `start_detached`: the sweep is recorded, and nothing trains."""
    with claimed(root, plan, name, place, **options) as sweep:
        return sweep


def stored_sweep(runs, name, cause=""):
    """A sweep of two trials that nothing runs."""
    plan = make_plan("pg", "rlviz/Chain-v0", {"gamma": [0.5, 0.9]}, 1)
    with claimed(runs, plan, name, Place(jobs=1)) as sweep:
        sweep.tell(News(failures={sweep.runs[1]: cause} if cause else {}))
        return sweep


def test_the_form_starts_a_sweep_that_the_page_follows_and_stops(visit, runs, markup):
    app = visit("compare")
    keyed(app, "sweep/new").click().run()
    assert keyed(app, "sweep/start").label == "Start 20 trials"
    field(app, "Values of alpha").set_value("0, 7").run()
    assert "alpha must be a number" in markup(app)
    assert not [one for one in app.button if one.key.startswith("sweep/start")]

    field(app, "Values of alpha").set_value("0, 0.5")
    field(app, "Seeds").set_value(1)
    field(app, "Trials at once").set_value(1)
    field(app, "Steps").set_value(100_000)
    app.text_area[0].set_value("length = 4")
    field(app, "gamma").set_value("0.5")
    field(app, "Name").set_value("_mine_").run()
    keyed(app, "sweep/start").click().run()
    (sweep,) = list_sweeps(runs)
    try:
        assert not app.exception
        assert sweep.runs == ["_mine_-alpha=0-seed0", "_mine_-alpha=0.5-seed0"]
        assert (sweep.plan.base.env_kwargs, sweep.plan.base.settings["gamma"]) == ({"length": 4}, 0.5)
        assert app.multiselect(key="sweep").value == ["_mine_"]
        until(lambda: sweep.statuses()[sweep.runs[0]].step)
        assert "` _mine_ ` is running" in [one.value for one in app.run().markdown]
        assert "<dt>Running</dt><dd>1</dd>" in markup(app)
        keyed(app, "sweep/stop/_mine_").click().run()
        until(lambda: statuses(runs) == (False, ["unfinished", "unfinished"]))
    finally:
        sweep.stop_path.touch()
    assert "<dt>Unfinished</dt><dd>2</dd>" in markup(app.run())


def test_a_new_sweep_joins_no_other_and_opens_alone(visit, runs, markup, monkeypatch):
    monkeypatch.setattr("rlviz.ui.compare.sweep.start_detached", claim_only)
    earlier = claim_only(runs, make_plan("dqn", "rlviz/Chain-v0", {"alpha": [0, 1]}, 2), None, Place())
    write_run(runs, "other", [0, 1], agent="nec")
    choices = {"runs": "other", "by": "neighbours", "signal": "return", "axis": "seconds", "threshold": "7"}
    app = keyed(visit("compare", **choices), "sweep/new").click().run()
    field(app, "Name").set_value(earlier.name)
    keyed(app, "sweep/start").click().run()
    assert "is taken by another sweep" in markup(app.run()), "the error outlasts a rerun"
    field(app, "Name").set_value("")
    keyed(app, "sweep/start").click().run()
    new, unchanged = list_sweeps(runs)
    assert (new.name, len(new.trials), unchanged) == ("dqn-chain-sweep2", 20, earlier)
    assert app.run().multiselect(key="sweep").value == [new.name]
    assert not choices.keys() & app.query_params.keys()
    assert 'role="alert"' not in markup(app)
    assert keyed(keyed(app, "sweep/new").click().run(), "sweep/start"), "the form opens again, and stays"


def test_the_form_keeps_what_was_typed_when_the_task_changes(visit):
    app = keyed(visit("compare"), "sweep/new").click().run()
    typed = {"Steps": 1_234, "gamma": "0.5", "Values of alpha": "0, 0.1, 0.2"}
    for label, value in typed.items():
        field(app, label).set_value(value)
    field(app.run(), "Environment").set_value("CartPole-v1").run()
    for agent in ("pg", "dqn"):
        named(app.segmented_control, "Agent").set_value(agent).run()
    assert {label: field(app, label).value for label in typed} == typed
    assert keyed(app, "sweep/start").label == "Start 30 trials"


def test_a_failure_shows_with_its_cause_and_finishing_asks_for_the_same_sweep(visit, runs, markup, monkeypatch):
    def refuse(*request, run):
        asked.append(request)
        raise RlvizError("There is no file gone.py.")

    sweep, asked = stored_sweep(runs, "left", cause="<b>the wheel</b> came off"), []
    monkeypatch.setattr("rlviz.ui.compare.sweep.start_detached", refuse)
    app = visit("compare")
    assert "left-gamma=0.9-seed0: &lt;b&gt;the wheel&lt;/b&gt; came off" in markup(app)
    keyed(app, "sweep/play_arrow/left").click().run()
    until(lambda: "There is no file gone.py." in markup(app.run()))
    assert asked == [(runs, sweep.plan, "left", Place(jobs=1))]


def test_a_sweep_can_be_forgotten(visit, runs):
    stored_sweep(runs, "left")
    app = keyed(visit("compare"), "sweep/close/left").click().run()
    assert not app.exception
    assert list_sweeps(runs) == []


@pytest.mark.parametrize("button", ["sweep/new", "sweep/play_arrow/left", "sweep/close/left"])
def test_a_read_only_dashboard_changes_no_sweep(visit, runs, markup, monkeypatch, button):
    sweep = stored_sweep(runs, "left")
    app = visit("compare")
    keyed(app, button).click()  # From a tab that was drawn before, or a browser that ignores `disabled`.
    monkeypatch.setenv("RLVIZ_PUBLIC", "1")
    assert keyed(app.run(), button).disabled
    assert not [one for one in app.button if one.key.startswith("sweep/start")]
    assert "read-only" in markup(app)
    assert list_sweeps(runs) == [sweep]


def test_the_form_sweeps_an_argument_with_a_test_and_a_rule(visit, runs, monkeypatch):
    monkeypatch.setattr("rlviz.ui.compare.sweep.start_detached", claim_only)
    app = keyed(visit("compare"), "sweep/new").click().run()
    app.session_state["forms"]["entered"] = {"keys/dqn": ["env.length"]}
    field(app.run(), "Values of ` env.length `").set_value("4, 6")
    field(app, "Test environment").set_value("rlviz/Maze-v0")
    field(app, "Start from").set_value("numpy:count_nonzero").run()
    keyed(app, "sweep/start").click().run()
    (sweep,) = list_sweeps(runs)
    config = sweep.plan.config(sweep.plan.trials[1])
    assert (config.env_kwargs, config.test_env, config.start_from) == ({"length": 6}, "rlviz/Maze-v0", "count_nonzero")
    assert config.settings["imitate_steps"] > 0
