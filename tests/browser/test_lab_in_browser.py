import re
import socket
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import rlviz
from tests.browser.conftest import wait_until

PLOT = "document.querySelector('[data-chart=return] .js-plotly-plot')"


def last_step(page):
    """How far the return chart's raw curve reaches."""
    return page.wait_for_function(f"{PLOT}?._fullData?.[0]?.x?.at(-1)").json_value()


def await_growth(page):
    page.wait_for_function(f"step => {PLOT}._fullData[0].x.at(-1) > step", arg=last_step(page))


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    page.mouse.up()


def place(locator, across=0.5, down=0.5):
    box = wait_until(locator.bounding_box)  # A redraw replaces the element.
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def button(page, name):
    return page.get_by_role("button", name=re.compile(rf"(^|\s){name}$"))


def test_start_watch_steer_zoom_and_reload(page, runs, until):
    page.goto("/")
    button(page, "Start").click()
    await_growth(page)
    run = rlviz.open_run(runs / "nec-maze-1")
    page.get_by_role("combobox", name="Speed limit").click()
    page.get_by_role("option", name="30 steps/s", exact=True).click()

    slider = page.locator(".st-key-slider-write_rate")
    drag(page, place(slider.get_by_test_id("stSliderThumbValue"), down=1.4), place(slider, 0.6, 0.6))
    [(step, name, _, new)] = until(lambda: run.changes().values.tolist())
    assert (name, new > 0.4) == ("write_rate", True)
    expect(slider).to_contain_text(f"{new} in force since step {step:,}")
    expect(page.locator("[data-chart=return] .annotation", has_text="▼")).to_have_count(1)

    area = page.locator("[data-chart=return] .nsewdrag")
    drag(page, place(area, 0.3, 0.3), place(area, 0.6, 0.8))
    zoom = page.wait_for_function(f"!{PLOT}._fullLayout.xaxis.autorange && {PLOT}._fullLayout.xaxis.range").json_value()
    page.locator("[data-chart=return] .legendtoggle").first.click()
    page.wait_for_function(f"{PLOT}._fullData[1].visible == 'legendonly'")
    page.mouse.move(*place(area))
    await_growth(page)
    await_growth(page)
    assert page.evaluate(f"[{PLOT}._fullLayout.xaxis.range, {PLOT}._fullData[1].visible]") == [zoom, "legendonly"]

    button(page, "Pause").click()
    expect(button(page, "Continue")).to_be_visible()
    paused_at = run.step
    page.get_by_label("Steps to take").fill("7")
    button(page, "Step").click()
    expect(page.locator(".rl-status")).to_contain_text(f"Paused at step {paused_at + 7:,}")

    page.reload()
    expect(page.locator(".rl-title")).to_have_text("nec-maze-1")
    expect(slider).to_contain_text(f"{new} in force since step {step:,}")
    button(page, "Stop").click()
    expect(button(page, "Resume")).to_be_visible()
    assert (run.status, len(run.changes())) == ("stopped", 1)


def test_a_fork_from_the_chart_runs_beside_its_control(page, add_run, runs, until):
    parent = add_run("dqn")
    page.goto("/")
    diamonds = page.locator("[data-chart=return] .tracecheckpoints .point")
    expect(diamonds).to_have_count(5)
    page.mouse.click(*place(diamonds.nth(2)))
    page.get_by_role("dialog").get_by_role("textbox", name="learning_rate").fill("0.05")
    button(page, "Run the fork and its control").click()
    expect(page).to_have_url(re.compile(r"\?run=dqn-fork-1$"))
    fork, control = (rlviz.open_run(runs / name) for name in ("dqn-fork-1", "dqn-control-1"))
    until(lambda: fork.status == control.status == "finished")
    assert fork.changes()[["step", "name", "new"]].values.tolist() == [[500, "learning_rate", 0.05]]
    assert control.episodes()["return"].tolist() == parent.episodes()["return"].tolist()
    assert fork.episodes()["return"].tolist() != parent.episodes()["return"].tolist()
    for run in (fork, control):
        reached = f"trace => trace.name == '{run.path.name}' && trace.x.at(-1) == {run.episodes()['step'].iloc[-1]}"
        page.wait_for_function(f"{PLOT}._fullData.some({reached})")


def test_the_video_plays_in_the_browser_and_travels_once(page, add_run):
    add_run("dqn")
    videos = []
    page.on("request", lambda request: videos.append("/files/" in request.url))
    page.goto("/")
    for _ in range(2):
        expect(page.locator(".rl-player output")).to_have_text(re.compile(r"^[1-4] · push"))
        expect(page.locator(".rl-player output")).to_have_text(re.compile(r"^([5-9]|\d\d+) · "))
    page.get_by_text("Changes", exact=True).click()
    expect(page.get_by_text("Nothing has been changed")).to_be_visible()
    assert sum(videos) == 1


def test_two_tabs_agree_and_the_run_is_kept_across_pages_and_by_the_back_button(page, add_run):
    run = add_run("dqn", "older one")
    add_run("pg")
    other = page.context.new_page()
    for tab in (other, page):
        tab.goto("/?run=older+one")
    other.get_by_role("slider", name="Prioritization α").wait_for(state="attached")
    page.get_by_role("slider", name="Prioritization α").press("ArrowRight")
    expect(other.locator(".st-key-slider-alpha").get_by_test_id("stSliderThumbValue").first).to_have_text("0.61")
    other.get_by_role("link", name="Replay").click()
    expect(other).to_have_url(re.compile(r"/replay\?run=older(\+|%20)one"))
    other.get_by_role("combobox", name="Run", exact=True).click()
    other.get_by_role("option", name="pg").click()
    expect(other.locator(".rl-status")).to_contain_text("Policy gradient")
    other.go_back()
    expect(other.locator(".rl-status")).to_contain_text("Prioritized DQN")
    assert run.resume(1_001).changes()["new"].tolist() == [0.61]


@pytest.mark.parametrize(
    ("path", "agent"), [("memory", "nec"), ("replay", "dqn"), ("policy", "pg"), ("network", "dqn")]
)
def test_a_page_opens_from_a_cold_deep_link(cold_server, page, add_run, path, agent):
    """The server is asked for first, so that it outlives the tab."""
    add_run(agent)
    page.goto(f"{cold_server}/{path}?run={agent}")
    expect(page.locator(".rl-status")).to_contain_text("Finished")
    expect(page.get_by_test_id("stTopNavLink")).to_have_count(5)
    expect(page.locator("[data-chart] .main-svg").first).to_be_visible()
    expect(page.get_by_test_id("stException")).to_have_count(0)


def test_the_server_checks_the_host_header(server):
    port = int(server.rpartition(":")[2])

    def greet(host):
        address = f"ws://{host}:{port}/_stcore/stream"
        with socket.create_connection(("127.0.0.1", port)) as line, connect(address, sock=line) as stream:
            return stream.response.status_code

    assert greet("localhost") == greet("[::1]") == 101
    with pytest.raises(InvalidStatus, match="403"):
        greet("rebound.invalid")


def test_a_figure_s_title_and_legend_are_edited_before_it_is_saved(page, add_run):
    add_run("dqn")
    page.goto("/compare")
    card = page.locator("[data-chart=comparison]")
    card.get_by_role("button", name="Edit").click()
    editor = page.locator(".rl-editor")
    editor.get_by_label("Title").fill("Mine & <b>more</b>")
    editor.get_by_label("Legend 1").fill("ours")
    with page.expect_download() as download:
        editor.get_by_role("button", name="SVG").click()
    texts = {"".join(one.itertext()) for one in ElementTree.parse(download.value.path()).iterfind(".//{*}text")}
    assert {"Mine & <b>more</b>", "ours"} <= texts

    editor.get_by_role("button", name="Close").click()
    expect(card.locator("h4")).to_have_text("Mine & <b>more</b>")
    files = []
    for control in [card.get_by_role("button", name="HTML"), button(page, "Report")]:
        with page.expect_download() as download:
            control.click()
        files.append(download.value)
    assert [one.suggested_filename for one in files] == ["comparison-curves.html", "comparison.html"]
    assert "Mine &amp; &lt;b&gt;more&lt;/b&gt;" in files[1].path().read_text("utf-8")


def test_the_lab_can_be_read_on_a_desktop_and_on_a_phone(page, runs):
    settings = {"layers": [{"type": "dense", "units": 8 + at} for at in range(6)]}
    rlviz.train("pg", "rlviz/Cue-v0", 200, settings=settings, device="cpu", runs=runs)
    page.goto("/")
    page.locator(".st-key-all-settings summary").click()
    name, card = page.locator("dt:text-is('preset')"), page.locator(".st-key-doctor")
    for width in (1400, 375):
        page.set_viewport_size({"width": width, "height": 900})
        expect(name).to_be_visible()
        assert name.bounding_box()["height"] < 30, "a name stays on one line beside a long list of layers"
        spare = card.evaluate(
            """card => card.getBoundingClientRect().bottom
                - [...card.querySelectorAll("p")].at(-1).getBoundingClientRect().bottom"""
        )
        assert 0 < spare < 25, "the verdict's card is as tall as its text"


def test_the_player_stands_beside_the_training_and_test_curves(page, runs):
    settings = {"final_episodes": 1, "eval_every": 100, "eval_episodes": 1}
    rlviz.train("pg", "rlviz/Cue-v0", 200, settings=settings, test_env_kwargs={"delay": 3}, device="cpu", runs=runs)
    page.set_viewport_size({"width": 1366, "height": 900})
    page.goto("/")
    expect(page.locator(".rl-player[data-video]")).to_be_visible()
    cards = page.locator(".st-key-stage > *")
    first, *others = cards.evaluate_all("cards => cards.map((card) => [card.offsetTop, card.offsetHeight])")
    assert others == [first, first]
