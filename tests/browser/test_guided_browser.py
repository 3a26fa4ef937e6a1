from playwright.sync_api import expect

import rlviz

PLOT = "document.querySelector('[data-chart=comparison] .js-plotly-plot')"
NOTE_TOPS = """button => new MutationObserver(() => {
    const news = document.querySelector(".st-key-doing .stSpinner");
    if (news) window.tops ??= {news: news.getBoundingClientRect().top, button: button.getBoundingClientRect().top};
}).observe(document.body, {childList: true, subtree: true})"""
"""Notes where the spinner is at the moment that it appears, since it may be gone before the test can ask."""


def test_an_experiment_starts_once_draws_curves_and_keeps_its_guide(page, runs, until):
    page.goto("/")
    button = page.get_by_role("button", name="Remembering against learning")
    button.evaluate(NOTE_TOPS)
    button.dblclick()
    tops = page.wait_for_function("window.tops").json_value()
    assert tops["button"] < tops["news"] < page.viewport_size["height"], "Above the cards, it would push them down."
    page.wait_for_function(f"{PLOT}?._fullData?.some(trace => trace.name == 'dqn' && trace.x.length > 1)")
    dqn, _ = (rlviz.open_run(path) for path in sorted(runs.glob("race-*")))

    page.reload()
    guide = page.locator(".st-key-guide-card")
    guide.get_by_role("slider").press("End")
    assert until(lambda: dqn.changes()[["name", "new"]].values.tolist()) == [["learning_rate", 1]]
    guide.get_by_role("link", name="See DQN's values").click()
    expect(page.locator(".st-key-view [aria-checked=true]")).to_have_text("Learning")
    guide.get_by_role("button", name="Hide").click()
    page.wait_for_url("**guide=false**")
    expect(guide).to_have_count(0)
    page.get_by_role("button", name="New run").click()
    expect(page.get_by_role("heading", name="A new run")).to_be_visible()
