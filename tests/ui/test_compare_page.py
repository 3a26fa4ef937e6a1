import base64
import json

import numpy as np
import pytest
from compare_kit import remembering, write_group, write_run

from rlviz.experiments.sweep.plan import make_plan
from rlviz.experiments.sweep.record import Place, Sweep
from tests.ui.page_kit import keyed


def legend(chart):
    return [trace["name"] for trace in chart["figure"]["data"] if trace.get("showlegend", True)]


def cells(app, key):
    sent = [
        json.loads(one.proto.json) for one in app.get("bidi_component") if one.proto.component_name == "rlviz_table"
    ]
    return {column["name"]: column["cells"] for data in sent if data["key"] == key for column in data["columns"]}


def test_with_no_runs_the_page_says_what_to_do(visit, markup):
    assert "nothing to compare yet" in markup(visit("compare"))
    assert visit("compare", view="Import").get("file_uploader")


def test_the_runs_on_the_chosen_run_s_environment_get_bands_and_a_verdict(runs, visit, charts, markup):
    write_run(runs, "elsewhere", [0, 1], env="CartPole-v1")
    write_group(runs, "off", 1, alpha=0)
    write_group(runs, "on", 2, alpha=0.6)
    app = visit("compare")
    chart = charts(app)["comparison"]
    assert (chart["title"], legend(chart)) == ("Greedy evaluation", ["alpha=0", "alpha=0.6"])
    bands = [trace for trace in chart["figure"]["data"] if trace.get("fill")]
    edges = np.frombuffer(base64.b64decode(bands[1]["y"]["bdata"]), "f4")
    assert 2 <= edges[4] < 2.02 < edges[5] <= 2.04
    assert "Prioritization helps" in markup(app)
    assert "With 5 seeds or fewer, a band is only their range." in str(chart)
    assert cells(app, "compare-differences") == {"what differs": ["alpha"], "alpha=0": ["0"], "alpha=0.6": ["0.6"]}
    app.selectbox("baseline").select("alpha=0.6").run()
    assert cells(app, "compare-scores")["P(above baseline)"] == ["0%", "baseline"]


def test_memories_are_compared_at_a_shared_step_or_the_page_says_that_there_is_none(runs, visit, charts, markup):
    remembering(runs, "lru")
    remembering(runs, "oldest", steps=(250, 400), eviction="oldest")
    drawn = charts(visit("compare"))
    titles = [drawn[key]["title"] for key in ("ages", "hits", "lifetimes")]
    assert titles == ["Ages at step 250", "Hits at step 250", "Lifetimes at step 250"]
    assert legend(drawn["lifetimes"]) == ["eviction=lru", "eviction=oldest"]
    remembering(runs, "by-the-clock", steps=(180, 470), seed=1)
    app = visit("compare")
    assert "ages" not in charts(app)
    assert "share no step" in markup(app)


@pytest.mark.posix
def test_the_url_restores_the_view_and_text_stays_text(runs, visit, charts, markup):
    for seed, name in enumerate(["<b>one", "two", "three"]):
        write_run(runs, name, [0, 1, 2], seed=seed)
    query = {"runs": ["<b>one", "two", "thre"], "by": "run", "signal": "loss", "axis": "seconds", "threshold": "1.5"}
    app = visit("compare", **query)
    chart = charts(app)["comparison"]
    assert (chart["title"], legend(chart)) == ("Loss", ["&lt;b&gt;one", "two"])
    assert cells(app, "compare-scores")["seconds to 1.5"] == ["6 (1 of 1)"] * 2
    assert "Unknown run &#x27;thre&#x27;" in markup(app)
    assert "<b>" not in markup(app)
    assert "Did you mean &#x27;alpha&#x27;" in markup(visit("compare", by="alhpa"))


def test_a_change_is_marked_on_an_axis_of_steps_alone(add_run, visit, charts):
    run = add_run("dqn")
    run.set(alpha=1)
    run.resume(1_001)
    [pin] = charts(visit("compare"))["comparison"]["figure"]["layout"]["annotations"]
    assert (pin["x"], pin["hovertext"]) == (1_000, "step 1,000<br>dqn: alpha: 0.6 → 1")
    assert not charts(visit("compare", axis="episodes"))["comparison"]["figure"]["layout"]["annotations"]


def test_a_sweep_is_shown_from_before_its_first_run(runs, visit, charts, markup):
    sweep = Sweep(runs, "grid", make_plan("dqn", "rlviz/Chain-v0", {"alpha": [0, 1]}, 2), Place(), 0)
    sweep.path.mkdir(parents=True)
    sweep.save()
    assert cells(visit("compare", sweep="grid"), "compare-scores")["seeds"] == ["0", "0"]
    write_run(runs, "outsider", [0, 1], alpha=0.5)
    write_run(runs, sweep.runs[0], [0, 1], alpha=0)
    (runs / sweep.runs[1]).mkdir()
    app = visit("compare")
    assert legend(charts(app)["comparison"]) == ["alpha=0"]
    assert "So far" in markup(app)
    assert f"{sweep.runs[1]} is not a run" in markup(app)


def test_a_failed_import_keeps_its_error_and_its_fields_until_it_is_mended(runs, visit, markup):
    write_run(runs, "taken", [0, 1])
    app = visit("compare", view="Import")
    app.file_uploader[0].set_value([("monitor.csv", b"r,l,t\n0,100,1\n", "text/csv")])
    app.text_input(key="upload/name").set_value("taken")
    keyed(app, "upload/import").click().run()
    assert "is taken" in markup(app.run())
    app.text_input(key="upload/name").set_value("free")
    assert "The new run is free." in markup(keyed(app, "upload/import").click().run())
    assert ("is taken" in markup(app), app.text_input[0].value, app.file_uploader[0].value) == (False, "", [])
