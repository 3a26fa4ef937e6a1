"""A user's own eviction rule or kernel in a run: recorded, honoured, and refused without loss when it fails."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from run_kit import until

import rlviz
from rlviz import RlvizError
from rlviz.agents import user_functions
from rlviz.envs.source import source_digest

RULES = """
from pathlib import Path

import torch

Path(__file__).with_name("ran").touch()
GRACE = 10


def by_hit_rate(entries):
    return entries.hits / (entries.age + GRACE)


def least_recent(entries):
    return -entries.idle


def by_lot(entries):
    return entries.rng.random(len(entries))


def bell(distances):
    return torch.exp(-distances / 2)


def per_age(entries):
    return entries.hits / entries.age


def through_numpy(distances):
    return 1 / (distances.detach().numpy() + 1)


def fails_late(entries):
    return entries.hits if entries.value.std() > 0.9 and entries.value.min() < 0 else 1 / 0


def fails_when_far(distances):
    return torch.log(5 - distances).abs()
"""
SMALL = {"memory_capacity": 70, "eval_every": 200, "eval_episodes": 1, "final_episodes": 2, "consolidate_every": 200}
OBSERVATION = np.array([0.01, 0.1, -0.02, 0.1], np.float32)


@pytest.fixture(autouse=True)
def rules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(user_functions, "_notes", {})
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    Path("rules.py").write_text(RULES)
    return tmp_path / "rules.py"


def train(steps=400, seed=0, name=None, **settings):
    return rlviz.train("nec", "CartPole-v1", steps, seed, SMALL | settings, device="cpu", name=name)


def edit(old, new, file="rules.py"):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def assert_same_memory(one, other):
    pd.testing.assert_frame_equal(one.memory(), other.memory())
    pd.testing.assert_frame_equal(one.evictions(), other.evictions())


def test_a_users_rule_is_the_one_that_evicts():
    own, built_in, other = (train(eviction=rule) for rule in ("rules.py:least_recent", "lru", "rules.py:by_hit_rate"))
    assert_same_memory(own, built_in)
    assert other.evictions()["hits"].mean() < built_in.evictions()["hits"].mean()


@pytest.mark.parametrize(
    "settings",
    [
        {"eviction": "rules.py:by_lot", "kernel": "rules.py:bell"},
        {"eviction": "hit_rate", "kernel": "gaussian"},
        {"eviction": "kmeans", "kernel": "uniform"},
    ],
)
def test_a_resumed_run_and_a_fork_go_on_exactly(settings):
    whole, half = train(**settings), train(250, **settings)
    assert_same_memory(half.fork("twin").resume(400), whole)
    assert_same_memory(half.resume(400), whole)


def test_the_rules_change_live():
    run = train(250)
    run.set(eviction="rules.py:by_hit_rate", kernel="uniform", prior_weight=0)
    run.resume(400)
    assert run.settings["eviction"].startswith(f"{Path('rules.py').resolve()}:by_hit_rate#")
    assert run.explain(OBSERVATION)["weight"].tolist() == pytest.approx([1 / 32] * 64)
    assert not run.memory().equals(train().memory())


def explained_in_another_process(run, **variables):
    code = f"import rlviz; r = rlviz.open_run({str(run.path)!r}); r.memory(); r.evictions(); r.diagnose(); "
    code += f"r.figure('memory/map'); print(r.explain({OBSERVATION.tolist()}).to_json())"
    return subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)


def test_a_later_process_explains_with_the_kernel_but_another_account_runs_none_of_it(tmp_path):
    run = train(250, kernel="rules.py:bell", eviction="rules.py:by_hit_rate", prior_weight=0)
    Path("ran").unlink()
    stranger = explained_in_another_process(run, **dict.fromkeys(["XDG_STATE_HOME", "HOME"], str(tmp_path / "other")))
    assert "bell cannot be used. It is code" in stranger.stderr
    assert not Path("ran").exists()
    table = pd.DataFrame(json.loads(explained_in_another_process(run).stdout)).query("action == 0")
    kernel = np.exp(-table["distance"] / 2)
    assert table["weight"].tolist() == pytest.approx((kernel / kernel.sum()).tolist())


def test_evaluating_a_run_allows_its_kernel(tmp_path, monkeypatch):
    run = train(250, kernel="rules.py:bell")
    q = run.q_values(OBSERVATION)
    monkeypatch.setattr(user_functions, "user_state_path", lambda name: tmp_path / "other")
    with pytest.raises(RlvizError, match="If you trust it, evaluate the run once"):
        rlviz.open_run(run.path).q_values(OBSERVATION)
    rlviz.open_run(run.path).evaluate(1)
    assert rlviz.open_run(run.path).q_values(OBSERVATION).tolist() == q.tolist()


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("GRACE = 10", "GRACE = 11", True),
        ("entries.age + GRACE", "entries.idle + GRACE", True),
        ("GRACE = 10", "GRACE = 10\nif True:\n    GRACE += 1", True),
        ("GRACE = 10", "GRACE   = 10  # Steps.\nimport os", False),
        ("GRACE = 10", "GRACE = 10\ndef widen():\n    global GRACE\n    GRACE = 20\nwiden()", True),
        ("    return entries.hits / (", '    """By its hits."""\n    return entries.hits / (', False),
        ("-entries.idle", "-entries.age", False),
        ("\n", "\r\n", False),
    ],
)
def test_the_digest_covers_what_the_function_depends_on(old, new, counts):
    before = source_digest("rules.py:by_hit_rate", alone=True)
    edit(old, new)
    assert (source_digest("rules.py:by_hit_rate", alone=True) != before) == counts


@pytest.mark.filterwarnings("ignore:Fewer than 5 seeds", "ignore:The first half of training")
def test_an_edited_function_is_never_used_by_mistake_and_compare_tells_the_versions_apart():
    run = train(250, name="old", eviction="rules.py:by_hit_rate")
    edit("GRACE = 10", "GRACE = 99")
    with pytest.raises(RlvizError, match="is not what the run recorded"):
        run.resume(300)
    assert (run.status, run.step, len(run.evaluate(1))) == ("finished", 250, 1)
    train(250, seed=1, name="another", eviction="rules.py:by_hit_rate")
    train(250, name="new", eviction="rules.py:by_hit_rate")
    table = rlviz.compare("runs").table
    assert sorted(table["seeds"]) == [1, 2]
    assert all(re.fullmatch(r"eviction=by_hit_rate #\w{6}", group) for group in table["group"])
    run.set(eviction="rules.py:by_hit_rate")
    assert run.resume(300).step == 300


@pytest.mark.filterwarnings(
    "ignore:Fewer than 5 seeds", "ignore:The first half of training", "ignore:Runs with the same"
)
def test_a_function_that_has_moved_is_still_the_same_one(rules):
    settings = {"eviction": "rules.py:by_lot", "kernel": "rules.py:bell"}
    run, whole, _ = train(250, **settings), train(**settings), train(seed=1, **settings)
    Path("elsewhere").mkdir()
    rules.rename("elsewhere/mine.py")
    with pytest.raises(RlvizError, match=r"cannot be used\. .*rules\.py was not found"):
        run.resume(400)
    run.set(eviction="elsewhere/mine.py:by_lot", kernel="elsewhere/mine.py:bell")
    assert_same_memory(run.resume(400), whole)
    assert run.policy(at=200).act(OBSERVATION) == whole.policy(at=200).act(OBSERVATION)
    assert rlviz.compare("runs").table["seeds"].tolist() == [2]


@pytest.mark.parametrize("name", ["signed.py:rule", "signed:rule"])
def test_each_run_gets_the_files_as_they_are_then_and_variables_of_its_own(name, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("sign_of_rule.py").write_text("SIGN = -1\ncalls = []\n")
    rule = "def rule(entries):\n    calls.append(1)\n    return SIGN * entries.age * (len(calls) < 200)\n"
    Path("signed.py").write_text(f"from sign_of_rule import SIGN, calls\n{rule}")
    assert_same_memory(train(300, eviction=name), train(300, eviction="oldest"))
    edit("-1", "+1", "sign_of_rule.py")
    for _ in range(2):
        assert train(300, eviction=name).evictions()["age"].median() < 5


SIGN = -1


def by_signed_age(entries):
    return SIGN * entries.age


def test_a_function_given_as_an_object_is_used_as_the_program_has_it(monkeypatch):
    oldest = train(250, eviction=by_signed_age)
    monkeypatch.setitem(globals(), "SIGN", 1)
    newest = train(250, eviction=by_signed_age)
    assert oldest.settings["eviction"] != newest.settings["eviction"]
    assert newest.evictions()["age"].median() < 5 < oldest.evictions()["age"].median()


def test_a_script_that_trains_when_it_is_loaded_is_refused_and_makes_no_run(rules):
    rules.write_text(f"{RULES}\nimport rlviz\nrlviz.train('nec', 'CartPole-v1', 10)")
    with pytest.raises(RlvizError, match=r"rules\.py starts a run whenever it is loaded"):
        train(eviction="rules.py:by_hit_rate")
    assert not list(Path().glob("runs/*"))


def test_the_command_tries_a_fork_s_function(shell):
    train(10, name="a", eval_every=0)
    code, said = shell("fork", "runs/a", "--name", "b", "--set", "kernel=rules.py:bel")
    assert (code, "Did you mean 'bell'" in said, Path("runs/b").exists()) == (2, True, False)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eviction": "rules.py:per_age"}, "rule per_age gave NaN as the score of an entry with age 0, hits 0"),
        ({"kernel": "rules.py:by_hit_rate"}, r"kernel by_hit_rate raised AttributeError: .*\(rules.py, line 11\)"),
        ({"kernel": "rules.py:bel"}, "Did you mean 'bell'"),
        ({"kernel": "rule.py:bell"}, "There is no file"),
        ({"kernel": "rules.py"}, "Name a function as FILE.py:FUNCTION"),
        ({"eviction": "LRU"}, "or FILE.py:FUNCTION, not 'LRU'. Did you mean 'lru'"),
    ],
)
def test_a_mistake_is_refused_before_it_costs_anything(settings, message):
    with pytest.raises(RlvizError, match=message):
        train(**settings)
    assert not list(Path().glob("runs/*"))
    run = train(10, eval_every=0)
    for attempt in (lambda: run.set(**settings), lambda: run.fork("child", settings=settings)):
        with pytest.raises(RlvizError, match=message):
            attempt()
    assert run.resume(20).changes().empty


@pytest.mark.parametrize(
    ("setting", "function", "mended"), [("eviction", "fails_late", "lru"), ("kernel", "fails_when_far", "inverse")]
)
def test_a_function_that_fails_in_training_loses_no_step(setting, function, mended):
    with pytest.raises(RlvizError, match=f"failed at step .* {function} .* The run is saved at this step") as failure:
        train(name="a", **{setting: f"rules.py:{function}"})
    run = rlviz.open_run("runs/a")
    assert (run.status, f"at step {run.step}." in str(failure.value)) == ("failed", True)
    entries, episodes = run.memory(), run.episodes()
    assert entries["age"].max() > run.step - 10
    run.set(**{setting: mended})
    assert run.resume(400).status == "finished"
    pd.testing.assert_frame_equal(run.episodes().head(len(episodes)), episodes)
    if setting == "eviction":
        assert_same_memory(run, train())


def test_a_function_of_a_notebook_trains_here_and_in_the_background():
    calls = []

    def counted(entries):
        calls.append(len(entries))
        return -entries.idle

    expected = train()
    assert_same_memory(train(250, eviction=counted).resume(400), expected)
    assert len(calls) > 100
    settings = SMALL | {"eviction": lambda entries: -entries.idle}
    run = rlviz.train("nec", "CartPole-v1", 400, 0, settings, device="cpu", background=True)
    until(lambda: run.status not in ("starting", "running"))
    assert_same_memory(run, expected)


def test_a_sweep_varies_the_rule(shell):
    options = ["--set", "memory_capacity=70", "--set", "final_episodes=1", "--steps", "250", "--seeds", "1"]
    code, said = shell("sweep", "nec", "CartPole-v1", "--grid", "eviction=lru,rules.py:by_hit_rate", *options)
    assert not code, said
    rules = sorted(rlviz.open_run(path.parent).settings["eviction"] for path in Path("runs").rglob("run.db"))
    assert ":by_hit_rate#" in rules[0]
    assert len(list(Path("runs").glob("*-eviction=by_hit_rate_*-seed0"))) == 1
    assert rules[-1] == "lru"
    with pytest.warns(UserWarning, match="Fewer than 5 seeds"):
        assert rlviz.compare("runs").table.attrs["baseline"] == "eviction=lru"


@pytest.mark.parametrize("kernel", ["gaussian", "uniform", "rules.py:bell"])
def test_onnx_honours_the_kernel(kernel, shell):
    runtime = pytest.importorskip("onnxruntime")
    run = train(250, name="a", kernel=kernel)
    assert not shell("export", "runs/a", "--format", "onnx", "--out", "a.onnx")[0]
    observations = np.random.default_rng(0).normal(0, 0.2, (200, 4)).astype(np.float32)
    session = runtime.InferenceSession("a.onnx")
    exported = session.run(None, {session.get_inputs()[0].name: observations})[0].tolist()
    own, other = run.policy(), run.fork("b", settings={"kernel": "inverse"}).policy()
    assert exported == [own.act(one) for one in observations] != [other.act(one) for one in observations]


def test_onnx_says_why_it_cannot_take_a_kernel(shell):
    pytest.importorskip("onnxruntime")
    train(150, name="a", kernel="rules.py:through_numpy")
    code, said = shell("export", "runs/a", "--format", "onnx", "--out", "a.onnx")
    assert (bool(code), "through_numpy" in said, "ONNX" in said, Path("a.onnx").exists()) == (True, True, True, False)
