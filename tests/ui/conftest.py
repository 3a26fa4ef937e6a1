"""The pages without a browser: `visit` runs one in Streamlit's AppTest."""

from functools import cache

import pytest
from streamlit.testing.v1 import AppTest

import rlviz
from rlviz.runs.store.folder import RunFolder
from rlviz.training import launch
from rlviz.training.stored import StoredAgent
from rlviz.ui import server
from tests.ui.page_kit import click_on, outbox, sent_to
from tests.ui.sample_runs import add_run  # noqa: F401


@pytest.fixture(autouse=True)
def no_standby_worker(monkeypatch):
    """Or each test that draws the start screen would load PyTorch in a process of its own."""
    monkeypatch.setattr(launch, "expect_run", lambda: None)


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """The dashboard's folder of runs, empty at first."""
    monkeypatch.setenv(server.RUNS_VARIABLE, str(tmp_path / "runs"))
    return tmp_path / "runs"


@pytest.fixture
def gestures(monkeypatch):
    """AppTest runs no JavaScript and no server. This sends its clicks as gestures.js does, and reruns whole pages."""
    rerun = AppTest._run

    def as_in_a_browser(app, states=None, timeout=None, fragment_id=""):
        if clicked := [one for one in (states.widgets if states else ()) if one.trigger_value]:
            for one in clicked:
                one.trigger_value = False
            states.widgets.append(outbox(app, [click_on(one.id) for one in clicked]))
        return rerun(app, states, timeout)

    monkeypatch.setattr(AppTest, "_run", as_in_a_browser)


@pytest.fixture
def visit(runs, gestures):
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
        return {data["key"]: data for data in sent_to(app, "rlviz_chart") if "figure" in data}

    return read


@pytest.fixture
def markup():
    """`markup(app)` gives all the HTML on the page: notices, figures and acknowledgements."""
    return lambda app: "\n".join(one.proto.body for one in app.get("html"))
