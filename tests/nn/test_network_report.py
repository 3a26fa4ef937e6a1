import numpy as np
import pytest
import torch

from rlviz.agents.network_report import NetworkReport, dormant, histogram
from rlviz.agents.report import make_report


def report_of(trainer):
    return NetworkReport(trainer.agent, make_report(trainer.agent))


def test_every_module_is_described_even_before_the_first_step(start, agent, body, device):
    trainer = start(agent, device, hidden=[8, 6], watch_modules="")
    modules = {module["name"]: module for module in report_of(trainer).snapshot()["modules"]}
    assert list(modules) == [name for name, _ in trainer.agent.learner.network.named_modules()][1:]
    dense = modules[f"{body}.dense2"]
    assert (dense["shapes"], dense["output"], dense["parameters"]) == ({"weight": [6, 8], "bias": [6]}, [6], 54)
    assert (modules[body]["parameters"], modules[body]["output"]) == (40 + 54, [6])
    assert dense["device"].startswith(device)
    assert [name for name, module in modules.items() if module["statistics"]] == ["features"]


def test_histograms_are_of_the_watched_modules_real_numbers(start, agent, body, device):
    trainer = start(agent, device, watch_modules="*.dense2, *relu1")
    trainer.advance(80)
    snapshot, learner, name = report_of(trainer).snapshot(), trainer.agent.learner, f"{body}.dense2.weight"
    assert set(snapshot["weights"]) == set(snapshot["gradients"]) == {name, f"{body}.dense2.bias"}
    assert set(snapshot["activations"]) == {f"{body}.relu1", f"{body}.dense2"}
    for kind, tensor in [("weights", learner.parameters[name]), ("gradients", learner.gradients[name])]:
        counts, edges = np.histogram(tensor.numpy(force=True).astype(float), 32)
        assert snapshot[kind][name] == {"low": edges[0], "high": edges[-1], "counts": counts.tolist()}
        assert edges[0] < edges[-1]
    assert snapshot["activations"][f"{body}.relu1"]["low"] == 0


def test_a_pattern_selects_what_lies_inside_and_unwatched_modules_cost_nothing(start, agent, body, monkeypatch):
    trainer = start(agent, watch_modules=body)
    trainer.advance(80)
    report = report_of(trainer)
    assert set(report.snapshot()["activations"]) == {f"{body}.{kind}{n}" for kind in ("dense", "relu") for n in (1, 2)}
    assert not any(module._forward_hooks for module in report.modules.values())
    trainer.change("watch_modules", "nothing")
    for costly in ("observations", "forward"):
        monkeypatch.setattr(report.report, costly, pytest.fail)
    assert [part for part, content in report.snapshot().items() if content] == ["modules"]
    assert report.gauges() == {}


def test_looking_changes_nothing(start, agent):
    layers = [{"type": "noisy", "units": 8}, {"type": "batch_norm"}, {"type": "activation"}, {"type": "dropout"}]
    trainer = start(agent, layers=layers)
    trainer.advance(80)
    before, report = trainer.state(), report_of(trainer)
    assert (report.snapshot(), report.gauges()) == (report.snapshot(), report.gauges())
    np.testing.assert_equal(trainer.state(), before)


def test_silenced_units_are_counted_as_dormant(start, agent, body):
    trainer = start(agent)
    trainer.advance(80)
    with torch.no_grad():
        for number, silent in [(1, 2), (2, 4)]:
            dense = trainer.agent.learner.network.get_submodule(f"{body}.dense{number}")
            dense.weight.zero_()
            dense.bias.copy_(torch.where(torch.arange(8) < silent, -1, 1))
    report = report_of(trainer)
    assert report.snapshot()["dormant"] == {f"{body}.relu1": 2 / 8, f"{body}.relu2": 4 / 8}
    assert report.gauges() == {"dormant_share": 6 / 16}


def test_a_recurrent_layer_has_activations_and_units(start):
    trainer = start("pg", recurrent="lstm", recurrent_size=5)
    trainer.advance(80)
    snapshot = report_of(trainer).snapshot()
    assert next(module["output"] for module in snapshot["modules"] if module["name"] == "recurrent") == [5]
    assert "recurrent" in snapshot["activations"].keys() & snapshot["dormant"].keys()


def test_dormant_means_under_a_fortieth_of_the_layers_average():
    levels = torch.tensor([0.024, 0.026, 1.95, 2.0])
    assert dormant(torch.stack([levels, -levels])).tolist() == [True, False, False, False]
    assert dormant(levels.view(1, 4, 1, 1).expand(2, 4, 3, 3)).tolist() == [True, False, False, False]
    assert dormant(torch.zeros(2, 3)).all()


@pytest.mark.parametrize("numbers", [[0.0, 0], [3e38, -3e38], [1, 1 + 1e-7], [1e30, 1e30], [np.nan, np.inf]])
def test_a_histogram_counts_awkward_numbers(numbers):
    counted = histogram(torch.tensor(numbers))
    assert sum(counted["counts"]) == 2
    assert np.isfinite([counted["low"], counted["high"]]).all()


def test_a_large_tensor_is_counted_on_a_sample_of_all_its_columns():
    counts = histogram(torch.arange(32.0).repeat(16_384, 1))["counts"]
    assert sum(counts) < 2 * 16_384
    assert max(counts) - min(counts) <= 1
