"""The Memory page under a real pointer, while its run trains."""

import re

import pandas as pd
from playwright.sync_api import expect

import rlviz
from rlviz.store.folder import RunFolder
from rlviz.training import launch
from rlviz.ui.view import RunView


def cell(page, row, column):
    """The pixel of a place on the maze."""
    box = page.locator("[data-chart=map] .nsewdrag").bounding_box()
    return box["x"] + (column + 0.5) / 9 * box["width"], box["y"] + (row + 0.5) / 9 * box["height"]


def await_refresh(page):
    card = page.locator("[data-chart=map]")
    expect(card).not_to_have_attribute("data-token", card.get_attribute("data-token"))


def test_click_lasso_forget_and_scrub_while_training(add_run, page, until):
    folder = RunFolder(add_run("nec").path)
    run = rlviz.open_run(folder.path)
    run.set(eval_every=0)
    launch.resume_run(folder, 1_000_000)
    folder.log.send({"speed_limit": 10})
    page.goto("/memory?run=nec")
    expect(page.locator("[data-chart=map]")).to_have_attribute("data-token", re.compile("."))
    await_refresh(page)

    # The dot on the right of the start is the entry for going right from there.
    [right] = run.explain([0, 0]).query("action == 1")["id"]
    page.mouse.click(*cell(page, 0, 0.33))
    card = page.locator(".st-key-entry")
    expect(card).to_contain_text(f"Entry {right} ● right")
    expect(card.locator("tbody tr")).to_have_count(16)

    page.mouse.move(*cell(page, 0.5, 2.6))
    page.mouse.down()
    for corner in [(-0.48, 2.6), (-0.48, 0.5), (0.5, 0.5), (0.5, 2.6)]:
        page.mouse.move(*cell(page, *corner), steps=2)
    page.mouse.up()
    circled = {id for column in (1, 2) for id in run.explain([0, column])["id"]}
    expect(page.locator(".rl-count")).to_contain_text("8 selected")
    await_refresh(page)
    expect(card).to_contain_text(f"Entry {right} ")
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    assert set(pd.read_csv(download.value.path())["id"]) == circled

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

    page.get_by_text("Why this action?").click()
    film, neighbours = RunView(folder.path).episode().tree, page.locator("[data-table=neighbours] tbody tr")
    slider = page.locator(".st-key-why").get_by_role("slider")
    for t in range(3):
        action = film["actions"][t]
        expect(neighbours.nth(1)).to_have_attribute("data-id", str(film["reasons"]["ids"][t, action, 0]))
        expect(neighbours.first).to_contain_text(f"{film['reasons']['q'][t, action]:.4g}")
        slider.press("ArrowRight")
    assert run.status == "running"
