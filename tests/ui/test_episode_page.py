import base64
import io
import re

import numpy as np
import pytest
from market import market
from PIL import Image
from run_kit import train

import rlviz
from rlviz.runs.doctor.stored import diagnosis_of
from rlviz.runs.store.folder import RunFolder
from rlviz.training import launch, lifecycle
from rlviz.ui.view import RunView
from tests.ui.page_kit import PIXELS, listed, named, traces, unpacked

pytestmark = pytest.mark.usefixtures("answered_here")


def features(app):
    return [one for one in app.main.number_input if (one.key or "").startswith("feature/")]


def press(app, label):
    assert not named(app.button, label).click().run().exception
    return app


def rule(chart):
    return chart["figure"]["layout"]["shapes"][0]["x0"]


@pytest.mark.parametrize("agent", ["nec", "dqn", "pg"])
def test_every_agent_s_episode_lies_on_one_time_axis(agent, add_run, visit, charts, markup):
    run = add_run(agent)
    episode, app = RunView(run.path).episode().tree, visit("episode")
    shown = charts(app.main.slider[0].set_value(4).run())
    lines = {one["name"]: one for one in shown["timeline"]["figure"]["data"]}
    spaces, reasons = RunFolder(run.path).spaces, episode["reasons"]
    assert lines["agent"]["text"] == [spaces.action_names[one] for one in episode["actions"]]
    assert unpacked(lines["reward"]["y"]) == pytest.approx(episode["rewards"])
    assert unpacked(lines[spaces.feature_names[0]]["y"]) == pytest.approx(episode["observations"][:, 0])
    scores = reasons["q"] if "q" in reasons else reasons["probabilities"]
    assert unpacked(lines[spaces.action_names[1]]["y"]) == pytest.approx(scores[:, 1])
    assert rule(shown["timeline"]) == 4
    assert unpacked(shown["q"]["figure"]["data"][0]["x"]) == pytest.approx(scores[4])
    effects = run.attribute(
        spaces.decode(episode["observations"][4]), earlier=map(spaces.decode, episode["observations"][:4])
    )
    own = effects[effects["feature"].isin(spaces.feature_names)]
    assert unpacked(shown["effects"]["figure"]["data"][0]["x"]) == pytest.approx(own["effect"].tolist(), rel=1e-4)
    assert ("earlier" in shown) == (agent == "pg")
    assert "data:image/jpeg" in markup(app)

    shares = charts(visit("episode", view="Actions"))["shares"]["figure"]["data"][0]["y"]
    assert unpacked(shares)[0] == pytest.approx(np.mean(episode["actions"] == 0))
    assert listed(visit("episode", view="Steps"), "steps")["action"].tolist() == lines["agent"]["text"][:200]


def test_the_best_and_the_worst_are_the_last_evaluation_s_and_are_drawn_on_request(add_run, visit, markup):
    run = add_run("dqn")
    returns = RunFolder(run.path).state().score.returns
    assert min(returns) < max(returns)
    for pick, total in {"Best": max(returns), "Worst": min(returns)}.items():
        assert f"return {total:g} in" in (app := visit("episode", pick=pick)).main.slider[0].label
    if returns[0] == min(returns):
        app = visit("episode", pick="Best")
    assert "data:image/jpeg" not in markup(app)
    assert "data:image/jpeg" in markup(press(app, "Draw the frames"))


def test_the_most_surprising_step_has_the_largest_td_error(add_run, visit, charts):
    episode = RunView(add_run("dqn").path).episode().tree
    values = episode["reasons"]["q"].max(1)
    errors = episode["rewards"] + 0.99 * np.append(values[1:], 0) - values
    app = press(visit("episode"), "Most surprising")
    assert rule(charts(app)["timeline"]) == app.main.slider[0].value == abs(errors).argmax() > 0


def test_a_checkpoint_plays_and_answers_for_itself(add_run, visit, charts):
    run, app = add_run("dqn"), visit("episode", pick="Checkpoint")
    named(app.selectbox, "Checkpoint").set_value(250).run()
    shown = charts(press(app, "Play"))
    assert "from step 250" in app.main.slider[0].label
    assert shown["effects"]["help"].startswith("At step 250,")
    assert listed(app, "for").index.max() < 250 < run.replay()["id"].max()
    assert not [one for one in app.button if one.label.startswith("Forget")]


def test_a_reference_or_a_fork_lies_beside_it_from_the_same_seed(add_run, visit, charts, tmp_path):
    (tmp_path / "rule.py").write_text("def left(observation):\n    return 0\n")
    run = add_run("dqn")
    launch.add_reference(RunFolder(run.path), f"{tmp_path / 'rule.py'}:left")
    run.fork("twin")
    actions, app = RunView(run.path).episode().tree["actions"], visit("episode", run="dqn")
    named(app.selectbox, "Beside").select("reference left").run()
    shown = charts(press(press(app, "Play it beside"), "First difference"))["timeline"]
    assert rule(shown) == actions.argmax()
    assert f"first act differently at step {actions.argmax()}." in shown["help"]
    named(app.selectbox, "Beside").select("twin").run()
    assert "They take the same actions." in charts(press(app, "Play it beside"))["timeline"]["help"]


def test_the_map_holds_the_greedy_action_of_each_cell(add_run, visit, charts):
    run = add_run("dqn")
    first = RunView(run.path).episode().tree["observations"][0]
    app = visit("episode", view="Actions")
    named(app.selectbox, "Across").select("pole angle")
    named(app.selectbox, "Up").select("pole angular velocity").run()
    cells = [one for one in charts(app)["action-map"]["figure"]["data"] if one["type"] == "heatmap"]
    assert len(cells) == 2
    for action, trace in enumerate(cells):
        for row, column in np.argwhere(unpacked(trace["z"]) == 1)[::40]:
            assert run.act([*first[:2], unpacked(trace["x"])[column], unpacked(trace["y"])[row]]) == action


def test_a_transition_opens_with_its_observations_and_its_episode(add_run, visit, charts, markup):
    run, app = add_run("dqn"), visit("episode")
    explained = run.explain(RunView(run.path).episode().tree["observations"][0])
    assert listed(app, "for").index.tolist()[:20] == explained["id"].tolist()[:20]
    assert listed(app, "against").index[0] == explained["id"].iloc[-1]
    assert "This is an estimate" in markup(app)
    id = int(explained["id"][0])
    app.session_state[f"influential/{RunView(run.path).key}"].pick(id)
    shown = charts(press(app.run(), "Open its episode"))["timeline"]
    lengths = run.episodes()["length"]
    start = max([0, *(end for end in lengths.cumsum() if end <= id)])
    assert rule(shown) == id - start
    positions = next(unpacked(one["y"]) for one in shown["figure"]["data"] if one["name"] == "cart position")
    assert positions[id - start] == run.transition(id)["observation"][0]
    assert "A greedy episode" in press(app, "Back").main.slider[0].label


@pytest.mark.parametrize("agent", ["nec", "dqn"])
def test_a_test_in_a_fork_shows_the_margin_in_both(agent, add_run, visit, charts, runs, monkeypatch):
    monkeypatch.setattr(launch, "resume_run", lifecycle.work)
    monkeypatch.setattr("rlviz.training.forgetting.ThreadPoolExecutor.map", lambda self, *job: map(*job))
    run, app = add_run(agent), visit("episode")
    q = np.sort(run.q_values(RunView(run.path).episode().tree["observations"][0]))
    named(app.number_input, "How many to forget").set_value(1)
    named(app.number_input, "Steps to train on").set_value(200).run()
    blamed = listed(app, "for").index[0] if agent == "dqn" else listed(app, "neighbours").index[1]
    lines = charts(press(app, "Test in a fork"))["margin"]["figure"]["data"]
    fork, control = (rlviz.open_run(runs / f"{agent}-{stem}-1") for stem in ("forgets", "control"))
    (forgotten,), (at_random,) = fork.changes()["new"][0], control.changes()["new"][0]
    assert forgotten == blamed != at_random
    for trace in lines:
        assert unpacked(trace["x"]).tolist() == [run.step, run.step + 100, run.step + 200]
        assert unpacked(trace["y"])[0] == pytest.approx(q[-1] - q[-2], rel=1e-3)
    assert run.changes().empty
    assert len(charts(visit(run=fork.path.name))["margin"]["figure"]["data"]) == 2

    app = visit("episode", run=agent)  # A new session knows nothing but what is stored.
    names, q = RunView(run.path).spaces.action_names, run.q_values(RunView(run.path).episode().tree["observations"][0])
    tested = "decision's margin: “{}” over “{}”".format(*(names[one] for one in np.argsort(-np.asarray(q))[:2]))
    assert charts(app)["margin"]["title"] == f"This {tested}"
    other = charts(app.main.slider[0].set_value(1).run())["margin"]
    assert (other["title"], "was made at step 0 of the episode" in other["help"]) == (f"Another {tested}", True)


def test_a_policy_s_insides_follow_the_slider(add_run, visit, charts):
    run = add_run("pg")
    video, app = RunView(run.path).episode().tree, visit("episode", view="Inside")
    shown = {key: chart["figure"] for key, chart in charts(app.main.slider[0].set_value(7).run()).items()}
    assert np.array_equal(unpacked(shown["episode-hidden"]["data"][0]["z"]), video["reasons"]["hidden"].T)
    advantage = video["return"] * run.settings["gamma"] ** 4 - video["reasons"]["value"][7]
    assert unpacked(shown["episode-advantages"]["data"][0]["y"])[7] == pytest.approx(advantage)
    assert {shown[key]["layout"]["shapes"][0]["x0"] for key in shown if key.startswith("episode-")} == {7}


@pytest.mark.parametrize(("steps", "joined"), [(150, False), (300, True)])
def test_a_critic_is_announced_and_its_share_of_each_value_is_shown(train, visit, markup, steps, joined):
    run = train(steps, critic_from=100, consolidate_every=100, critic_hidden=[16], warmup=20)
    episode, memory = visit("episode"), visit("memory")
    named(memory.number_input, "Open an entry by its id").set_value(int(run.memory()["id"].max())).run()
    for app in episode, memory:
        assert ("a critic has supplied" in markup(app), "A critic joins" in markup(app)) == (joined, not joined)
    assert ("<dt>Own value</dt>" in markup(memory), "shift" in listed(episode, "neighbours")) == (joined, joined)
    if joined:
        row = listed(episode, "neighbours").iloc[1]
        assert float(row["value"]) == pytest.approx(float(row["own value"]) + float(row["shift"]), rel=0.01, abs=0.01)


def test_a_read_only_page_runs_none_of_the_environment_s_code(add_run, visit, charts, monkeypatch):
    add_run("dqn")
    monkeypatch.setenv("RLVIZ_PUBLIC", "1")
    app = visit("episode", pick="Worst")
    assert rule(charts(app.main.slider[0].set_value(2).run())["timeline"]) == 2
    assert {one.label for one in app.main.button} == {"GIF", "CSV", "Newer episode", "Most surprising"}


def test_an_explanation_adds_up_to_the_q_that_was_used_and_follows_an_edit(train, visit, charts, markup):
    run = train(300)
    video, app = RunView(run.path).episode().tree, visit("episode")
    app.main.slider[0].set_value(3).run()
    q, action = video["reasons"]["q"][3], video["actions"][3]
    assert unpacked(charts(app)["q"]["figure"]["data"][0]["x"]).tolist() == q.tolist()
    assert charts(app)["q"]["title"] == f"Chosen: push {['left', 'right'][action]}"
    total, *parts = listed(app, "neighbours")["w × v"].astype(float)[: run.settings["neighbours"] + 2]
    assert [total, sum(parts)] == pytest.approx([q[action]] * 2, rel=1e-3)
    rings = traces(charts(app)["why-map"], "neighbours")[-1]
    assert unpacked(rings["customdata"]).tolist() == video["reasons"]["ids"][3, action].tolist()

    named(app.toggle, "Edit the observation").set_value(True).run()
    features(app)[2].set_value(0.2).run()
    edited = video["observations"][3].copy()
    edited[2] = 0.2
    bars, ticks = charts(app)["q"]["figure"]["data"]
    assert unpacked(bars["x"]) == pytest.approx(run.q_values(edited))
    assert unpacked(ticks["x"]) == pytest.approx(q)
    for text, message in [("1, 2", "has 4 numbers, not 2"), ("1 2 3 x", "only numbers"), ("0 0 nan 0", "pole angle")]:
        assert message in markup(app.text_input[0].set_value(text).run())
    app.text_input[0].set_value("[0.5 0 0 0]").run()
    assert [field.value for field in features(app)] == [0.5, 0, 0, 0]

    # One rerun can bring both a field's last change and the end of the editing.
    features(app)[0].set_value(1)
    assert not named(app.toggle, "Edit the observation").set_value(False).run().exception
    assert len(charts(app)["q"]["figure"]["data"]) == 1


def test_a_frame_stands_beside_the_frames_that_weigh_most_in_its_action(train, tmp_path, visit, markup):
    (tmp_path / "pixels.py").write_text(PIXELS)
    run = train(40, f"{tmp_path / 'pixels.py'}:Pixels", eval_every=40, final_episodes=1, observation_budget=30)
    view = RunView(run.path).refresh()
    episode = view.episode().tree
    ids, weights = (episode["reasons"][name][0, episode["actions"][0]] for name in ("ids", "weights"))
    frames = [run.entry(int(id))["observation"] for id in ids[np.argsort(-weights)[:6]]]
    assert 0 < sum(frame is None for frame in frames) < 6
    wanted = [view.spaces.decode(episode["observations"][0]), *(frame for frame in frames if frame is not None)]
    text = markup(app := visit("episode"))
    shown = [Image.open(io.BytesIO(base64.b64decode(png))) for png in re.findall(r'png;base64,([^"]+)', text)]
    np.testing.assert_allclose(shown, [wanted[0], *wanted], atol=1)  # The player above shows this step too.
    assert sum("Its frame is gone" in caption.value for caption in app.caption) == 7 - len(wanted)


def test_an_explanation_drops_the_neighbours_that_were_forgotten_after_its_episode(add_run, visit, charts):
    run, app = add_run("nec"), visit("episode")
    neighbours = {id for id in listed(app, "neighbours").index if id >= 0}
    run.forget(neighbours)
    run.resume()
    assert not neighbours & set(listed(app.run(), "neighbours").index)
    assert unpacked(charts(app)["q"]["figure"]["data"][0]["x"]) == pytest.approx(run.q_values([0, 0]))
    assert any(f"forgotten {len(neighbours)} neighbours" in one.value for one in app.caption)


def test_editing_an_observation_keeps_its_barred_actions_barred(train, visit, charts):
    run = train(300, "Taxi-v4", max_episode_steps=20)
    video, app = RunView(run.path).episode().tree, visit("episode")
    assert not video["masks"][0][video["reasons"]["q"][0].argmax()]
    chosen = charts(app)["q"]["title"]
    assert charts(named(app.toggle, "Edit the observation").set_value(True).run())["q"]["title"] == chosen


def test_the_episode_that_was_lost_by_most_opens_with_the_rule_beside_it(runs, visit, answered_here):
    rule = {"references": {"rule": market("thrifty")}, "test_env_kwargs": {"split": "test"}}
    still = {"learning_rate": 0.0, "final_episodes": 8}
    run = train(runs, "dqn", 100, market(), still, name="lost", **rule)
    lead = next(one for one in diagnosis_of(RunFolder(run.path)).verdict.leads if one.worst_episode is not None)
    app = named(visit("episode", run="lost", pick="Lost most").button, "Play").click().run()
    viewing = app.session_state[f"viewing/{RunView(run.path).key}"]
    assert (viewing.beside[0], viewing.tree["origin"]["test"]) == ("reference rule", lead.on_test)
    assert viewing.tree["return"] - viewing.beside[1]["return"] == pytest.approx(lead.sample.lowest)
