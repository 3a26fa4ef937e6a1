"""The Memory and Replay pages under a real pointer, while their runs train."""

import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from benchmarks.gestures import DRAWN
from rlviz.runs.store.folder import RunFolder
from rlviz.training import launch
from rlviz.ui.view import RunView
from tests.browser.conftest import wait_until


def cell(page, row, column):
    """The pixel of a place on the maze."""
    box = wait_until(page.locator("[data-chart=map] .nsewdrag").bounding_box)  # A redraw replaces it.
    return box["x"] + (column + 0.5) / 9 * box["width"], box["y"] + (row + 0.5) / 9 * box["height"]


def await_refresh(page):
    card = page.locator("[data-chart=map]")
    expect(card).not_to_have_attribute("data-token", card.get_attribute("data-token"))


def lasso(page):
    """Around the second and third cells of the top row. The page must be whole, or the map could move meanwhile."""
    page.wait_for_function(DRAWN)
    page.locator("[data-chart=map]").evaluate("card => card.scrollIntoView({block: 'center'})")
    page.mouse.move(*cell(page, 0.5, 2.6))
    page.mouse.down()
    for corner in [(-0.48, 2.6), (-0.48, 0.5), (0.5, 0.5), (0.5, 2.6)]:
        page.mouse.move(*cell(page, *corner), steps=2)
    page.mouse.up()


def sort(table, column):
    heading = table.locator(f"[data-column={column}]")
    heading.click()
    expect(heading).to_have_attribute("aria-sort", "descending")


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    return pd.read_csv(download.value.path())


@pytest.fixture
def training(add_run):
    def start(agent):
        run = add_run(agent)
        run.set(eval_every=0)
        folder = RunFolder(run.path)
        launch.resume_run(folder, 1_000_000)
        folder.log.send({"speed_limit": 10})
        wait_until(lambda: folder.state().speed_limit)
        return run

    return start


def test_click_lasso_forget_and_scrub_while_training(training, page, until):
    run = training("nec")
    page.goto("/memory?run=nec")
    expect(page.locator("[data-chart=map]")).to_have_attribute("data-token", re.compile("."))
    await_refresh(page)

    # The dot on the right of the start is the entry for going right from there.
    [right] = run.explain([0, 0]).query("action == 1")["id"]
    page.mouse.click(*cell(page, 0, 0.33))
    card = page.locator(".st-key-entry")
    expect(card).to_contain_text(f"Entry {right} ● right")
    expect(card.locator("tbody tr")).to_have_count(16)

    lasso(page)
    circled = {id for column in (1, 2) for id in run.explain([0, column])["id"]}
    expect(page.locator(".rl-count")).to_contain_text("8 selected")
    await_refresh(page)
    expect(card).to_contain_text(f"Entry {right} ")
    assert set(downloaded(page)["id"]) == circled

    table = page.locator("[data-table=entries]")
    table.locator("[data-column=id]").click()
    expect(table.locator("tbody td:first-child")).to_have_text([str(id) for id in sorted(circled, reverse=True)])
    table.locator("tbody tr").first.click()
    expect(card).to_contain_text(f"Entry {max(circled)} ")
    held = table.locator("tbody").inner_text()
    await_refresh(page)
    assert table.locator("tbody").inner_text() == held
    page.mouse.move(0, 0)
    until(lambda: table.locator("tbody").inner_text() != held)

    page.get_by_role("button", name="Forget 8 entries").click()
    expect(card).to_contain_text("has been evicted or forgotten")
    expect(page.get_by_role("button", name="Undo in a fork")).to_be_enabled()
    assert set(run.changes()["new"].iloc[-1]) == circled

    page.goto("/episode?run=nec")
    video, neighbours = RunView(run.path).episode().tree, page.locator("[data-table=neighbours] tbody tr")
    slider = page.locator(".st-key-transport").get_by_role("slider")
    for t in range(3):
        action = video["actions"][t]
        if circled & set(video["reasons"]["ids"][t].flat):
            expect(page.get_by_text("answers without them")).to_be_visible()
            until(lambda: not circled & set(neighbours.evaluate_all("rows => rows.map(row => +row.dataset.id)")))
        else:
            expect(neighbours.nth(1)).to_have_attribute("data-id", str(video["reasons"]["ids"][t, action, 0]))
            expect(neighbours.first).to_contain_text(f"{video['reasons']['q'][t, action]:.4g}")
        slider.press("ArrowRight")
    assert run.status == "running"


def lasso_and_wait(page, count):
    lasso(page)
    expect(count).to_contain_text("8 selected")


def test_gestures_that_were_taken_back_stay_away(training, page):
    training("nec")
    page.goto("/memory?run=nec")
    table, count, card = (page.locator(one) for one in ("[data-table=entries]", ".rl-count", ".st-key-entry"))
    for column in ("age", "value"):
        expect(page.locator("[data-chart=map]")).to_have_attribute("data-token", re.compile("."))
        lasso_and_wait(page, count)
        page.get_by_role("button", name="Clear").click()
        expect(count).not_to_contain_text("selected")
        expect(page.locator("[data-chart=map] .selectionlayer path")).to_have_count(0)
        sort(table, column)
        table.locator("tbody tr").first.click()
        card.get_by_role("button", name="Close").click()
        page.get_by_label("Open an entry by its id").fill("3")
        page.keyboard.press("Enter")
        expect(card).to_contain_text("Entry 3 ")
        card.get_by_role("button", name="Close").click()
        expect(card).to_have_count(0)
        page.get_by_text("Health", exact=True).click()
        expect(page.locator("[data-chart=health]")).to_be_visible()
        page.get_by_text("Entries", exact=True).click()
        page.get_by_role("button", name="Next").click()
        expect(page.get_by_text("Rows 51 to")).to_be_visible()
        await_refresh(page)
        expect(table.locator(f"[data-column={column}]")).to_have_attribute("aria-sort", "descending")
        assert "selected" not in count.inner_text()
        assert not card.count()

    lasso_and_wait(page, count)
    page.mouse.dblclick(*cell(page, 0, 3))
    expect(count).not_to_contain_text("selected")


@pytest.mark.parametrize(
    ("agent", "path", "column"), [("nec", "memory?", "value"), ("dqn", "replay?view=Table&", "priority")]
)
def test_a_filter_shows_as_typed_and_stays_cleared(training, page, agent, path, column):
    training(agent)
    page.goto(f"/{path}run={agent}")
    table, button = page.locator("[data-table]"), page.get_by_role("button", name="Filter")
    expect(table.locator("tbody tr").first).to_be_visible()
    button.click()
    field = page.get_by_label(f"Least {column}")
    field.fill("0.874")
    field.press("Enter")
    expect(button).to_contain_text("Filter (1)")
    field.blur()
    expect(field).to_have_value("0.874")
    page.keyboard.press("Escape")
    expect(field).to_have_count(0)
    sort(table, "age")
    filtered = downloaded(page)
    assert filtered[column].min() >= 0.874
    assert filtered["age"].is_monotonic_decreasing

    page.get_by_role("button", name="Clear").click()
    expect(button).not_to_contain_text("(1)")
    sort(table, "id")
    everything = downloaded(page)
    assert everything[column].min() < 0.874
    assert everything["id"].is_monotonic_decreasing
    button.click()
    expect(field).to_have_value("")


def test_a_click_opens_the_entry_that_the_tooltip_names(page, add_run):
    add_run("nec")
    page.goto("/memory?run=nec&axes=Keys")
    box = wait_until(page.locator("[data-chart=map] .scatterlayer .point").first.bounding_box)
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    tooltip, opened = page.locator("[data-chart=map] .hovertext"), []
    for _ in range(3):
        page.mouse.move(x, y)
        expect(tooltip).to_contain_text(f"entry {opened[-1]} is open" if opened else "entry")
        opened.append(re.findall(r"entry (\d+)", tooltip.text_content())[-1])
        page.mouse.click(x, y)
        expect(page.locator(".rl-entry-name")).to_contain_text(f"Entry {opened[-1]} ")
        page.mouse.move(0, 0)
        expect(page.locator("[data-table=entry-neighbours] tbody tr").first).to_be_visible()
    assert len(set(opened)) == 3
