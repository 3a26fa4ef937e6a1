"""What the Lab and Compare show of the user's own problem."""

import re

import pytest
from depot import DEPOT
from run_kit import train

RULE = DEPOT.replace(":Depot", ":meet_demand")
REPLAY = ["replay-ages", "replay-priorities", "replay-samples"]
MARKUP = "<b>rule</b>"


def named(widgets, label):
    return next(widget for widget in widgets if widget.label == label)


def traces(chart):
    return [trace["name"] for trace in chart["figure"]["data"]]


def test_the_lab_leads_with_the_return_success_and_the_terms(runs, visit, charts, markup):
    train(runs, "dqn", 240, DEPOT, references={MARKUP: RULE})
    app = visit()
    drawn, escaped = charts(app), "&lt;b&gt;rule&lt;/b&gt;"
    assert list(drawn) == ["return", *REPLAY, "success_rate", "terms", "loss", "q"]
    lines = [name for name in traces(drawn["return"]) if not name.endswith(", final")]
    assert sorted(lines) == sorted(["raw", "smoothed", "greedy", "random play", escaped, "best", "checkpoint"])
    assert "greedy, final" in traces(drawn["return"])
    assert traces(drawn["terms"]) == ["+ sales", "− fleet.cost"]
    assert f"<th>agent</th><th>random</th><th>{escaped}</th>" in markup(app)
    assert "<td>− fleet.cost</td>" in markup(app)
    assert MARKUP not in markup(app)


def test_no_card_is_empty(runs, visit, charts, markup):
    train(runs, "dqn", 10, "CartPole-v1", {"eval_every": 0})
    app = visit()
    assert list(charts(app)) == ["return", *REPLAY, "q"]
    assert "Beside the references" not in markup(app)


@pytest.mark.parametrize("signal", ["eval_return", "eval/info/sales", "success_rate"])
def test_compare_draws_the_references(runs, visit, charts, signal):
    for seed in 0, 1:
        train(runs, "pg", 240, DEPOT, seed=seed, references={"rule": RULE})
    assert traces(charts(visit("compare", signal=signal))["comparison"])[-2:] == ["random play", "rule"]


def test_a_reference_is_added_and_removed_on_the_page(runs, visit, charts, markup):
    train(runs, "pg", 120, DEPOT)
    app = named(visit().button, "Reference").click().run()
    named(app.text_input, "The function").set_value(RULE + "s")
    assert "Did you mean" in markup(named(app.button, "Add the reference").click().run())
    named(app.text_input, "The function").set_value(RULE)
    named(app.button, "Add the reference").click().run()
    assert "meet_demand" in traces(charts(visit())["return"])
    named(named(app.button, "Reference").click().run().button, "Remove").click().run()
    assert "Remove" not in [one.label for one in app.button]
    assert ["meet_demand" in (drawn := traces(charts(visit())["return"])), "random play" in drawn] == [False, True]


def test_the_form_keeps_its_check_and_says_when_that_is_out_of_date(runs, visit, markup):
    app = visit()
    named(app.text_input, "Environment").set_value(DEPOT)
    named(app.text_area, "Environment arguments").set_value("mistake = same_actions")
    assert "Actions that do the same" in markup(named(app.button, "Check").click().run())
    assert "<td>weather</td>" in markup(app.run())
    assert "Out of date" not in markup(named(app.number_input, "Steps").set_value(5).run())
    html = markup(named(app.text_area, "Environment arguments").set_value("half typed").run())
    assert ("Out of date" in html, "Actions that do the same" in html) == (True, True)
    assert not list(runs.glob("*"))


def test_the_card_says_what_the_check_could_not_judge(runs, visit, markup):
    train(runs, "pg", 600, DEPOT, env_kwargs={"mistake": "constant_feature"})
    html = markup(visit())
    assert re.search(r"could not tell whether [^.]*a feature is constant", html)
    assert "Checked for mistakes in the environment" not in html
