"""A finding about the agent's behaviour on the Lab and the Episode page, and the view of what it has learned."""

import html

import pytest
from run_kit import ROOT

import rlviz
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.treefile import read_tree
from rlviz.training import launch
from rlviz.training.stored import StoredAgent
from tests.ui.page_kit import named

pytestmark = pytest.mark.usefixtures("answered_here")


def lingering(runs, **settings):
    settings = {"hidden": [32], "warmup": 100, "eval_every": 1_000, "final_episodes": 10} | settings
    crane, arguments = f"{ROOT}/tests/reward_envs.py:Crane", {"pay": "nearness", "prize": 1.0}
    return rlviz.train("dqn", crane, 2_000, settings=settings, env_kwargs=arguments, runs=runs)


def test_a_finding_opens_its_episode_at_its_steps_beside_finishing(runs, visit, charts, markup):
    run = lingering(runs)
    finding = read_tree(RunFolder(run.path).episode_paths["finding"])["finding"]
    assert "./episode?" in (lab := markup(visit("lab")))
    assert "pick=Finding" in lab
    app = visit("episode", pick="Finding")
    drawn = charts(app)["timeline"]["figure"]
    (first, last), shade = finding["steps"], drawn["layout"]["shapes"][-1]
    assert (app.main.slider[0].value, shade["x0"], shade["x1"]) == (first, first - 0.5, last + 0.5)
    assert any("finishing" in trace["name"] for trace in drawn["data"])
    assert finding["message"] in html.unescape(markup(app))

    app, summary = visit("episode", view="What it learned"), run.summarize()
    assert app.code[0].value == summary.rules
    assert all(part in html.unescape(markup(app)) for part in (summary.verdict, *summary.sentences))


def test_a_run_without_a_summary_is_summarized_on_request(runs, visit, markup, monkeypatch):
    monkeypatch.setattr("rlviz.training.behaviour.study.MOST_STEPS", 500)
    monkeypatch.setattr(launch, "summarize", lambda folder, leaves: StoredAgent(folder).summarize(leaves))
    run = lingering(runs, final_episodes=0)
    app = visit("episode", view="What it learned")
    assert "Press Summarize" in markup(app)
    assert named(app.button, "Summarize").click().run().code[0].value == run.summarize().rules
