"""An entry's whole life, and what the memory is worth: `run.memory(at=)`, `run.evictions` and `run.ablate`."""

import numpy as np
import pandas as pd
import pytest
import torch

import rlviz
from rlviz import RlvizError
from rlviz.memory import DND, eviction_record
from rlviz.training import stored
from rlviz.training.ablation import dropped

SETTINGS = {"memory_capacity": 150, "checkpoint_every": 300, "eval_every": 0, "consolidate_every": 300}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rlviz.train("nec", "CartPole-v1", 900, 0, SETTINGS, device="cpu", runs=tmp_path_factory.mktemp("runs"))


def test_every_entry_is_either_held_or_among_the_evicted(run):
    held, evicted = run.memory(), run.evictions()
    assert list(evicted) == ["id", "action", "value", "step", "age", "idle", "hits", "weight"]
    assert sorted([*held["id"], *evicted["id"]]) == list(range(held["id"].max() + 1))
    assert evicted.attrs == {"evicted": len(evicted), "sample": False}
    assert evicted["step"].is_monotonic_increasing


def test_an_eviction_goes_on_from_the_entry_at_an_earlier_checkpoint(run):
    then = run.memory(at=600).merge(run.evictions(), on="id", suffixes=("", "_at_end"))
    assert len(then) > 100
    assert (then["age_at_end"] - then["age"] == then["step"] - 600).all()
    unused = then[then["step"] - then["idle_at_end"] < 600]
    assert 0 < len(unused) < len(then)
    assert unused[["hits", "weight"]].to_numpy() == pytest.approx(unused[["hits_at_end", "weight_at_end"]].to_numpy())


def test_the_weights_of_each_step_sum_to_one_for_each_action(tmp_path):
    run = rlviz.train("nec", "CartPole-v1", 100, 0, SETTINGS | {"prior_weight": 0}, device="cpu", runs=tmp_path)
    before = run.memory()["weight"].sum()
    run.resume(700)
    assert run.memory()["weight"].sum() + run.evictions()["weight"].sum() - before == pytest.approx(2 * 600)


def test_a_sample_of_the_evictions_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(eviction_record, "MOST_ROWS", 40)
    monkeypatch.setattr("rlviz.api.insides.MOST_ROWS", 40)
    run = rlviz.train("nec", "CartPole-v1", 500, 0, SETTINGS, device="cpu", runs=tmp_path)
    with pytest.warns(UserWarning, match=r"holds 40 of \d+ evictions. They are a random sample"):
        assert run.evictions().attrs["sample"]


def test_a_tracked_memory_gives_its_evictions_in_steps(tmp_path):
    dnd = DND(1, 1, capacity=5, eviction="oldest")
    with rlviz.track("own", runs=tmp_path) as tracker:
        tracker.watch(memory=dnd)
        for step in tracker.steps(20):
            dnd.write(0, torch.tensor([[float(step)]]), torch.ones(1))
            dnd.touch(dnd.lookup(torch.zeros(1, 1)))
    evicted = tracker.run.evictions()
    assert evicted["id"].tolist() == list(range(15))
    assert evicted["age"].mean() == pytest.approx(5, abs=0.3)


def test_an_ablation_scores_what_forgetting_would_leave_and_changes_nothing(run):
    files = {path: path.read_bytes() for path in (run.path / "checkpoints").rglob("*") if path.is_file()}
    memory, whole = run.memory(), run.evaluate(3)
    table = run.ablate(["-id", "random"], keep=(1, 0.2), episodes=3)
    assert table[["by", "keep"]].to_numpy().tolist() == [["-id", 1], ["-id", 0.2], ["random", 1], ["random", 0.2]]
    twin = run.fork("twin", settings={"consolidate_every": 0, "train_every": 10**6})
    twin._stored.current().forget(memory["id"][60:].to_numpy())
    left = twin.evaluate(3)
    assert table["return"][:3].tolist() == pytest.approx([whole.mean(), left.mean(), whole.mean()])
    assert table["error"][1] == pytest.approx(left.std(ddof=1) / 3**0.5)
    assert left.mean() != whole.mean()
    pd.testing.assert_frame_equal(run.memory(), memory)
    assert files
    assert all(path.read_bytes() == content for path, content in files.items())


def test_an_ablation_stays_with_its_checkpoint_when_a_newer_one_comes(run, monkeypatch):
    twin = run.fork("moving")
    expected, make = twin.ablate("random", (1, 0), 2), stored.make_environment

    def make_after_training(*arguments):
        twin.resume(1_000)
        return make(*arguments)

    monkeypatch.setattr(stored, "make_environment", make_after_training)
    pd.testing.assert_frame_equal(twin.ablate("random", (1, 0), 2), expected)
    assert (twin.step, expected["return"][0] > 2 * expected["return"][1]) == (1_000, True)


def test_the_top_share_is_kept_and_ties_fall_at_random():
    table = {"id": np.arange(100), "age": np.arange(100)[::-1], "hits": np.zeros(100)}
    kept = {order: set(range(100)) - set(dropped(table, order, 0.1, 0)) for order in ("age", "-age", "hits")}
    assert (kept["age"], kept["-age"]) == (set(range(10)), set(range(90, 100)))
    assert max(kept["hits"]) - min(kept["hits"]) > 50


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hit"], "Did you mean 'hits'"),
        (["age", 10], "shares from 0 to 1"),
        (["age", float("nan")], "shares from 0 to 1"),
        (["age", []], "at least one"),
        (["age", 0.1, 0], "episodes must be"),
    ],
)
def test_a_mistaken_ablation_is_refused(run, arguments, message):
    with pytest.raises(RlvizError, match=message):
        run.ablate(*arguments)
