"""The doctor's two offers on the Lab, and a tuning on Compare."""

import pytest
from typer.testing import CliRunner

import rlviz
from rlviz.cli import app as cli
from rlviz.experiments.sweep import list_sweeps
from rlviz.experiments.sweep.claim import claimed
from rlviz.experiments.tune.plan import make_tuning
from rlviz.experiments.tune.runner import run_tuning
from rlviz.runs.store.folder import RunFolder
from rlviz.training import launch, lifecycle
from tests.experiments.tune.test_tuning import QUICK, SOURCE, InProcess
from tests.ui.page_kit import last_answer, named


@pytest.fixture
def task(tmp_path, monkeypatch):
    monkeypatch.setattr("rlviz.experiments.sweep.runner.LocalPool", InProcess)
    monkeypatch.setattr(InProcess, "jobs", [])
    monkeypatch.setattr(InProcess, "before_job", lambda job: None)
    (tmp_path / "savings.py").write_text(f"{SOURCE}\n\ndef wait(observation):\n    return 1")
    return f"{tmp_path / 'savings.py'}:"


def claim_only(root, plan, name, place, run):
    assert run is run_tuning
    with claimed(root, plan, name, place) as sweep:
        return sweep


def train(task, runs, gamma, **references):
    references = {name: task + function for name, function in references.items()}
    settings = QUICK | {"gamma": gamma, "final_episodes": 30}
    return rlviz.train("nec", f"{task}Savings", 90, settings=settings, references=references, runs=runs, name="mine")


def test_a_run_that_is_behind_is_offered_a_start_from_its_best_rule_and_a_tuning(task, runs, visit, monkeypatch):
    run = train(task, runs, 0.1, spend="spend", wait="wait")
    monkeypatch.setattr("rlviz.ui.lab.doctor.start_detached", claim_only)
    monkeypatch.setattr(launch, "start_run", lambda *given: lifecycle.create(*given)[0])
    app = named(visit().button, "Tune").click().run()
    (tuning,) = list_sweeps(runs)
    assert "sweep=nec-savings-tune1" in last_answer(app)["address"]
    assert (tuning.plan.search.defaults["gamma"], tuning.plan.search.steps) == (0.1, 90)
    assert tuning.plan.base.references.keys() == {"spend", "wait"}

    named(visit().button, "Start from ` wait `").click().run()
    config = RunFolder(runs / "nec-savings-1").state().config
    assert (config.start_from, config.settings["gamma"]) == ("wait", 0.1)
    assert config.settings["imitate_steps"] > 0

    said = CliRunner().invoke(cli, ["doctor", str(run.path)]).output
    train_line, tune_line = (line for line in said.splitlines() if line.startswith(("  rlviz train", "  rlviz tune")))
    assert f"--reference {task}spend --start-from {task}wait --set gamma=0.1" in train_line
    assert "--steps 90" in tune_line
    assert "gamma" not in tune_line, "a setting that is fixed would not be tuned"


def test_a_run_that_only_ties_its_rule_is_offered_a_tuning(task, runs):
    said = CliRunner().invoke(cli, ["doctor", str(train(task, runs, 0.1, spend="spend").path)]).output
    assert "even with" in said
    assert "  rlviz tune" in said


def test_a_run_that_is_ahead_and_not_level_is_offered_neither(task, runs, visit):
    rlviz.train("nec", f"{task}Savings", 40, settings=QUICK, references={"spend": f"{task}spend"}, runs=runs)
    assert not [one for one in visit().button if one.label.startswith(("Tune", "Start from"))]


def test_compare_follows_a_tuning_from_its_trials_to_its_verdict(task, runs, visit, markup, monkeypatch):
    plan = make_tuning("nec", f"{task}Savings", {"gamma": (0.5, 0.9)}, 2, steps=90, fixed=QUICK, settings={"gamma": 0})
    InProcess.before_job = lambda job: "trial2" in job.name and list_sweeps(runs)[0].stop()
    run_tuning(runs, plan)
    monkeypatch.setattr("rlviz.ui.compare.sweep.start_detached", lambda *given, run: run(*given))
    app = visit("compare", sweep="nec-savings-tune1")
    assert "<dt>Trials</dt><dd>2 of 3</dd>" in markup(app)
    assert "The verdict comes once" in markup(app)
    assert "<td>trial1</td>" in markup(app)
    assert "too few seeds" not in markup(app)
    assert not app.exception

    InProcess.before_job = lambda job: None
    named(app.button, "Finish").click().run()
    assert "Tuning found a real gain." in markup(app.run())
    assert "<dt>Trials</dt>" not in markup(app)
    assert app.code[0].value.startswith(f"rlviz train nec {task}Savings --steps 90 --seed 1 --set gamma=0.")
    named(app.button, "Chart the trials").click().run()
    assert [name[-12:] for name in sorted(app.multiselect(key="runs").value)][1:] == ["trial1-seed0", "trial2-seed0"]
