"""`rlviz.show` in a real JupyterLab: directly, behind jupyter-server-proxy, and where neither way leads."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from playwright.sync_api import expect

import rlviz
from tests.browser.conftest import REPOSITORY, wait_until

CELL = """
import gymnasium as gym, rlviz

class Corridor(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("rlviz/Chain-v0"))

run = rlviz.train("pg", Corridor, 10**7, background=True, name="cell", settings={"eval_every": 0})
run.pause()
rlviz.show(run)
"""


@contextmanager
def jupyter(folder, *, proxy):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    cell = {"cell_type": "code", "id": "a", "metadata": {}, "source": CELL, "outputs": [], "execution_count": None}
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    (folder / "a.ipynb").write_text(
        json.dumps({"cells": [cell], "metadata": kernel, "nbformat": 4, "nbformat_minor": 5})
    )
    options = {
        "ServerApp.port": port,
        "ServerApp.base_url": "/user/ada/",
        "ServerApp.allow_root": True,
        "ServerApp.allow_remote_access": True,
        "ServerApp.jpserver_extensions": f"jupyter_server_proxy={proxy}",
        "IdentityProvider.token": "test",
        "LabApp.news_url": "",
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "LabApp.extension_manager": "readonly",
        "LabApp.expose_app_in_browser": True,
    }
    homes = {name: str(folder / name) for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")}
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", *(f"--{key}={one}" for key, one in options.items())]
    with (log := folder / "log").open("w") as output:
        variables = os.environ | homes | {"PYTHONPATH": str(REPOSITORY), "PATH": path}
        server = subprocess.Popen(command, cwd=folder, env=variables, stdout=output, stderr=output)
    try:
        wait_until(lambda: "is running at" in log.read_text() or server.poll())
        yield port
    finally:
        for process in [*psutil.Process(server.pid).children(recursive=True), server]:
            with suppress(psutil.Error):
                process.kill()
        server.wait()


@pytest.mark.parametrize("way", ["direct", "proxy", "none"])
def test_the_dashboard_steers_a_cell_s_environment_from_the_cell(way, chromium, tmp_path):
    with (
        jupyter(tmp_path, proxy=way == "proxy") as port,
        chromium.new_context(viewport={"width": 1500, "height": 1300}) as context,
    ):
        page = context.new_page()
        if way != "direct":  # As if the browser were on another machine.
            context.route("http://localhost:*/**", lambda route: route.abort())
        # Chromium takes any name that ends in .localhost for loopback, and the dashboard takes it for a foreign one.
        page.goto(
            f"http://{'localhost' if way == 'direct' else 'hub.localhost'}:{port}/user/ada/lab/tree/a.ipynb?token=test"
        )
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'", timeout=90_000
        )
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        if way == "none":
            expect(page.get_by_text("This browser cannot reach the dashboard")).to_be_visible()
            return
        dashboard = page.frame_locator("iframe[title=rlviz]")
        expect(dashboard.get_by_role("button", name="Continue")).to_be_visible()
        assert ("/user/ada/proxy/" in page.locator("iframe[title=rlviz]").get_attribute("src")) == (way == "proxy")
        dashboard.locator(".st-key-slider-learning_rate").get_by_role("slider").press("End")
        run = rlviz.open_run(tmp_path / "runs/cell")
        wait_until(lambda: run.settings["learning_rate"] == 0.1)
        dashboard.get_by_role("button", name="Step").click()
        dashboard.get_by_role("link", name="Network").click()
        expect(dashboard.locator("[data-chart=weights][data-token]")).to_be_visible()
        if shot := os.environ.get("RLVIZ_SHOT"):
            page.screenshot(path=shot)
