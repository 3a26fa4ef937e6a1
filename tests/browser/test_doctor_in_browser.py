import re

from playwright.sync_api import expect

import rlviz


def test_a_finding_moves_nothing_and_its_link_opens_its_chart(page, runs):
    settings = {"eval_every": 0, "memory_capacity": 10, "train_every": 1_000}
    run = rlviz.train("nec", "CartPole-v1", 1_900, settings=settings, device="cpu", runs=runs, name="cramped")
    page.goto("/")
    card, below = page.locator(".st-key-doctor"), page.locator("[data-chart=loss]")
    expect(card).to_contain_text("too young")
    expect(below.locator(".main-svg").first).to_be_visible()
    place = below.bounding_box()

    run.resume(2_000)
    expect(card).to_contain_text("consistent with a memory that evicts what it needs")
    expect(page.get_by_role("button", name="Rename")).to_be_visible()
    assert below.bounding_box() == place

    link = card.get_by_role("link", name="Idle at eviction")
    expect(link).to_have_attribute("href", "memory?run=cramped&view=Health")
    link.click()
    expect(page).to_have_url(re.compile("view=Health"))
    page.reload()
    expect(page.locator("[data-chart=health]")).to_contain_text("Idle at eviction")
