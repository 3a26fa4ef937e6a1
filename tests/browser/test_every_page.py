"""A walk through each view of each page. The fixtures watch the console, the requests and the server's log."""

import pytest
from playwright.sync_api import expect

PAGES = {"nec": ["Lab", "Memory", "Network", "Compare"], "dqn": ["Episode", "Replay"], "pg": ["Episode", "Policy"]}
LAPTOP = {"width": 1280, "height": 800}
SETTLED = """() => document.querySelector('[data-test-script-state=notRunning]')
    && !document.querySelector('[data-stale=true], [data-testid=stSkeleton], [data-chart]:not([data-token])')"""
FAULTS = """() => {
    const main = document.querySelector('[data-testid=stMain]');
    const cards = [...main.querySelectorAll('.rl-card, .rl-table')].map((card) => card.getBoundingClientRect());
    const first = main.querySelector('[data-chart] .rl-plot')?.getBoundingClientRect();
    const cross = (a, b) => Math.min(a.right, b.right) > Math.max(a.left, b.left)
        && Math.min(a.bottom, b.bottom) > Math.max(a.top, b.top);
    return Object.entries({
        'an exception': main.querySelector('[data-testid=stException], .rl-error'),
        'scrolls sideways': main.scrollWidth > main.clientWidth,
        'cards overlap': cards.some((one) => cards.some((other) => one !== other && cross(one, other))),
        'the first chart is below the fold': first?.height < innerHeight && first.bottom > innerHeight,
    }).filter(([, found]) => found).map(([fault]) => fault);
}"""


def look(page):
    page.wait_for_function(SETTLED)
    assert page.evaluate(FAULTS) == [], page.url


@pytest.mark.parametrize("agent", PAGES)
def test_each_view_is_in_order_and_the_last_comes_back_from_its_url(page, add_run, agent):
    add_run(agent)
    page.set_viewport_size(LAPTOP)
    page.goto("/")
    expect(page.locator(".rl-status")).to_contain_text("on the CPU")
    views = page.locator(".st-key-view button")
    for name in PAGES[agent]:
        page.get_by_test_id("stTopNavLink").filter(has_text=name).click()
        expect(page).to_have_title(f"{name} · rlviz")
        look(page)
        for view in views.all()[1:]:
            view.click()
            expect(view).to_be_checked()
            look(page)
    last = views.last.inner_text()
    add_run("pg" if agent == "dqn" else "dqn", "another")
    page.reload()
    expect(page).to_have_title(f"{name} · rlviz")
    expect(page.get_by_role("combobox", name="Run", exact=True)).to_have_value(agent)
    expect(page.locator(".st-key-view [aria-checked=true]")).to_have_text(last)


def test_a_chart_that_waited_for_its_answer_still_runs_from_the_top(page, add_run):
    add_run("dqn")
    page.goto("/episode")
    expect(page.locator("[data-chart=effects] .barlayer .point").first).to_be_attached()
    bottom, top = page.locator("[data-chart=effects] .js-plotly-plot").evaluate("plot => plot._fullLayout.yaxis.range")
    assert bottom > top
