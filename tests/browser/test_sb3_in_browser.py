from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect
from stable_baselines3 import PPO

from rlviz.sb3 import RlvizCallback


def test_a_slider_moves_the_optimiser_and_stop_ends_learn(page, runs, until):
    model, callback = PPO("MlpPolicy", "CartPole-v1", n_steps=64, seed=0, device="cpu"), RlvizCallback("theirs", runs)
    with ThreadPoolExecutor() as pool:
        learning = pool.submit(model.learn, 10**7, callback)
        until((runs / "theirs").exists)
        try:
            page.goto("/?run=theirs")
            slider = page.locator(".st-key-slider-learning_rate")
            slider.get_by_role("slider").press("Home")
            until(lambda: model.policy.optimizer.param_groups[0]["lr"] == 1e-6)
            expect(slider).to_contain_text("1e-6 in force since step")
            expect(page.locator("[data-chart=return] .annotation", has_text="▼")).to_have_count(1)
            expect(page.get_by_role("button", name="Fork")).to_have_count(0)
            page.get_by_role("button", name="Stop").click()
            learning.result(60)
        finally:
            if not learning.done():
                callback.run.stop()
    assert callback.run.status == "stopped"
