"""The pages without a browser: `visit` runs one in Streamlit's AppTest."""

import json
from functools import cache

import pytest
from streamlit.testing.v1 import AppTest

import rlviz
from rlviz.store.folder import RunFolder
from rlviz.training import launch
from rlviz.training.stored import StoredAgent
from rlviz.ui import server
from tests.ui.sample_runs import add_run  # noqa: F401


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """The dashboard's folder of runs, empty at first."""
    monkeypatch.setenv(server.RUNS_VARIABLE, str(tmp_path / "runs"))
    return tmp_path / "runs"


@pytest.fixture
def visit(runs):
    """`visit("memory", run="nec")` gives the page's AppTest. Keywords go into the URL."""

    def open_page(page="lab", **query):
        app = AppTest.from_file(str(server.APP), default_timeout=120)
        app.query_params.update(query)
        app.switch_page(f"pages/{page}.py").run()
        assert not app.exception
        return app

    return open_page


@pytest.fixture
def answered_here(monkeypatch):
    """Questions are answered and episodes played in this process, and the page waits for them."""
    stored = cache(lambda path, at: StoredAgent(RunFolder(path), at))

    def detached(job, path, at, method, *arguments):
        return getattr(stored(path, at), method)(*arguments)

    def ask(folder, question, at=None, **given):
        return stored(folder.path, at).answer(question, given)

    real = launch.run_detached
    monkeypatch.setattr(launch, "ask", ask)
    monkeypatch.setattr(launch, "run_detached", lambda *job: (detached if job[0] is launch._stored else real)(*job))
    monkeypatch.setattr("rlviz.ui.widgets.inquiry.PATIENCE", 120)


@pytest.fixture
def train(runs):
    def trained(steps, env="CartPole-v1", **settings):
        return rlviz.train("nec", env, steps, settings={"eval_episodes": 1} | settings, device="cpu", runs=runs)

    return trained


@pytest.fixture
def anchors(charts):
    """`anchors(app)` gives what a link can point at: the charts' keys, and the signals of their strips."""

    def read(app):
        drawn = charts(app)
        return {*drawn, *(trace.get("meta") for one in drawn.values() for trace in one["figure"]["data"])}

    return read


@pytest.fixture
def charts():
    """`charts(app)` gives what each live chart was sent, by its key."""

    def read(app):
        sent = [one.proto for one in app.get("bidi_component") if one.proto.component_name == "rlviz_chart"]
        return {data["key"]: data for data in (json.loads(proto.json) for proto in sent) if "figure" in data}

    return read


@pytest.fixture
def markup():
    """`markup(app)` gives all the HTML on the page: notices, figures and acknowledgements."""
    return lambda app: "\n".join(one.proto.body for one in app.get("html"))
