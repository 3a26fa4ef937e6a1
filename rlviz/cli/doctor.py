"""The commands that look for mistakes: in an environment, and in a run."""

import json
from typing import Annotated

import typer

from rlviz.cli.options import AsJson, Env, EnvArgs, RunPath, Sets, console, print_table
from rlviz.core.config.text import parse_pairs
from rlviz.core.system import command_line
from rlviz.envs.check import summary
from rlviz.envs.check.coverage import gaps_in_run
from rlviz.envs.step_lines import run_tables
from rlviz.experiments.tune.next_steps import next_steps
from rlviz.runs.doctor import Finding
from rlviz.runs.doctor.behaviour import behaviour_gap
from rlviz.runs.doctor.outcomes import longer_target
from rlviz.runs.doctor.stored import diagnosis_of
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.runs import find_run
from rlviz.runs.store.summary import read_learned
from rlviz.training.environments import check_named

CheckSteps = Annotated[
    int | None,
    typer.Option(help="The most steps to look for mistakes in. By default 100,000, or fewer on a slow environment."),
]


def check(
    env: Env, env_arg: EnvArgs = None, sets: Sets = None, steps: CheckSteps = None, as_json: AsJson = False
) -> None:
    """Play an environment at random, and name the mistakes that show. Exits with 1 if there are any."""
    found = check_named(env, parse_pairs(env_arg or ()), parse_pairs(sets or ()), steps)
    if as_json:
        findings = [{"code": code, "message": message} for code, message in found.findings.items()]
        typer.echo(json.dumps({"findings": findings, **found.summary}, indent=2))
    else:
        for headings, rows in summary.tables(found.summary):
            print_table(headings, rows)
            console.print()
        console.print("\n".join(summary.sentences(found.summary)))
        for code, message in found.findings.items():
            console.print(f"\n{code}: {message}")
        if not found.findings:
            console.print(f"\n{summary.nothing_found(found.summary)}")
    raise typer.Exit(1 if found.findings else 0)


def doctor(run: RunPath, as_json: AsJson = False) -> None:
    """Say whether a run is learning, and if not, the likeliest causes."""
    folder = find_run(run)
    if not as_json:
        return print_diagnosis(folder)
    diagnosis = diagnosis_of(folder)
    findings = [{"code": finding.fault.code, "message": finding.message} for finding in diagnosis.findings]
    told = {"verdict": diagnosis.verdict.sentence, "findings": findings, "unjudged": folder.state().unjudged}
    return typer.echo(json.dumps(told, indent=2))


def print_diagnosis(folder: RunFolder) -> None:
    diagnosis = diagnosis_of(folder)
    console.print("\n".join(diagnosis.verdict.passages))
    for finding in diagnosis.causes + diagnosis.remarks:
        console.print(f"\n{finding.fault.code}: {finding.message}")
        if finding.has_episode:
            console.print('  To see it, pick "Finding" on the Episode page, or write the run\'s report.')
        for command in _test_of(finding, folder):
            console.print(f"  rlviz {command_line(*command)}")
    state = folder.state()
    if learned := read_learned(folder):
        console.print(f"\nWhat it does: {' '.join(learned.sentences)}")
    for gaps in filter(None, [gaps_in_run(state.checked, state.unjudged), behaviour_gap(state)]):
        console.print(f"\n{gaps}")
    for headings, rows in run_tables(state.step_lines):
        console.print()
        print_table(headings, rows)
    if steps := next_steps(state, diagnosis.verdict):
        for words, line in steps.commands().items():
            console.print(f"\n{words}:\n  {line}")


def _test_of(finding: Finding, folder: RunFolder) -> list[list[object]]:
    """The commands that would test a finding, each as a list of arguments."""
    state, (_, since, trial) = folder.state(), finding.symptom
    if not state.offers("checkpoints"):
        return []
    if finding.fault.is_environments:
        return [["reproduce", folder.path]]
    if finding.fault.code == "too_short":
        return [["resume", folder.path, "--steps", longer_target(state.first_step, state.step, state.settings)]]
    if not trial or not state.description.settings[trial.setting].param.live:
        return []
    steps, fork = [file.step for file in folder.checkpoints.files()], folder.path.with_name(f"{folder.name}-test")
    at, change = max((step for step in steps if step < since), default=0), f"{trial.setting}={json.dumps(trial.value)}"
    return [["fork", folder.path, "--name", fork.name, "--at", at, "--set", change], ["resume", fork]]
