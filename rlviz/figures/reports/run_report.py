"""A run as one HTML file: its verdict, curves, references, an episode, its settings and their changes."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from rlviz.core.config.signals import TEST_RETURN
from rlviz.core.privacy import redacted, secrets_in
from rlviz.core.tree import Tree
from rlviz.core.wording import counted
from rlviz.figures import beside, standing
from rlviz.figures.base import short
from rlviz.figures.curves import describe
from rlviz.figures.reports.document import Document
from rlviz.figures.reports.learned import add_behaviour
from rlviz.figures.source import Source
from rlviz.runs.doctor.leads import Lead, signed
from rlviz.runs.doctor.stored import diagnosis_of
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.score import RANDOM
from rlviz.runs.store.state import RunState
from rlviz.runs.store.treefile import read_tree

MOST_CHARTS = 12


def latest_episode(folder: RunFolder) -> Tree | None:
    with suppress(FileNotFoundError):
        return read_tree(folder.episode_paths["latest"])
    return None


def task_of(state: RunState) -> str:
    task = " on ".join(filter(None, [state.description.title, redacted(state.config.env)]))
    return task + f", seed {state.config.seed}" * state.description.seeded


def run_report(folder: RunFolder, episode: Tree | None = None) -> bytes:
    """Build a run's HTML report from its folder alone, without running its agent or its environment.

    `episode` is the recorded episode to show. By default it is the run's latest.
    """
    run, diagnosis = Source(folder, lambda *question, **arguments: None), diagnosis_of(folder)
    state = run.state
    subtitle = f"{task_of(state)}. {state.status.capitalize()} at step {state.step:,}."
    document = Document(folder.name, subtitle, secrets_in(state))
    for number, passage in enumerate(diagnosis.verdict.passages):
        document.text(passage, "" if number else "verdict")
    if state.score:
        document.text(f"Its final greedy return is {state.score}.")
    for finding in diagnosis.causes:
        document.text(f"{finding.fault.label}: {finding.message}", "finding")
    for remark in diagnosis.remarks:
        document.text(remark.message, "quiet")
    _leads(document, diagnosis.verdict.leads, state)
    add_behaviour(document, folder)
    _curves(document, run)
    _references(document, run)
    if episode := episode or latest_episode(folder):
        document.episode(folder.spaces, episode, state.reward_terms)
    if changes := redacted(folder.log.changes()):
        document.heading("Changes")
        document.table(["step", "change"], ([f"{one.step:,}", describe(one)] for one in changes))
    _settings(document, redacted(state), {one.name for one in changes})
    return document.encoded()


def _leads(document: Document, leads: Sequence[Lead], state: RunState) -> None:
    """A column for the lead over each of the user's references, and over random play on the test."""
    leads = sorted((one for one in leads if one.on_test or one.name != RANDOM), key=lambda one: one.name == RANDOM)
    if not leads:
        return
    parts = [one.by_term(state.reward_terms) for one in leads]
    rows = {
        "the agent is": [(one.place or "too early to tell").removesuffix(" of").removesuffix(" with") for one in leads],
        "lead in an episode": [signed(one.mean) for one in leads],
        "95% interval": [" to ".join(map(signed, one.interval or ())) or "–" for one in leads],
        "episodes won": [
            f"{round(one.won * one.sample.episodes):,} of {one.sample.episodes:,}" if one.paired else "other episodes"
            for one in leads
        ],
    }
    for key in state.reward_terms if any(parts) else ():
        rows[f"lead from {key}"] = [signed(part[key]) if part else "–" for part in parts]
    places = {True: ", on the test", False: ", in training" * bool(state.test or state.config.test)}
    document.heading("The agent's lead")
    document.table(
        ["", *(one.whose + places[one.on_test] for one in leads)], ([key, *row] for key, row in rows.items())
    )
    document.text(
        "The agent's return less the other's, on episodes with the same seeds. Below 0 it is behind.", "quiet"
    )


def _curves(document: Document, run: Source) -> None:
    state, tested = run.state, len(run.curve(TEST_RETURN)) > 0
    document.heading("Curves")
    document.card(standing.signal_card(run, "return", greedy=True), height=320, wide=not tested)
    if tested:
        document.card(standing.signal_card(run, TEST_RETURN), height=320)
    document.card(standing.success_card(run, run.marks))
    document.card(standing.terms(run))
    shown = ("return", "eval_return", "success_rate", TEST_RETURN)
    names = [name for name in state.description.headline or run.signals if name in run.signals and name not in shown]
    for name in names[:MOST_CHARTS]:
        document.card(standing.signal_card(run, name))


def _references(document: Document, run: Source) -> None:
    for title, references, rows in (tables := beside.beside_references(run)):
        rows["return"][1:] = map(str, references.values())  # A report has room for each score's count and error.
        document.heading(title)
        document.table(["", "agent", *references], ([label, *cells] for label, cells in rows.items()))
    document.text(beside.CAPTION * bool(tables), "quiet")


def _settings(document: Document, state: RunState, changed: Collection[str]) -> None:
    """The task and the settings that differ from their defaults. The other settings are folded away."""
    config, declared = state.config, state.description.settings
    if not (state.offers("checkpoints") or config.agent.startswith("sb3-")):
        declared = {}  # A user's own loop has no defaults.
    own, usual = [[name, short(value), "", ""] for name, value in config.task.items() if name != "environment"], []
    for name, first in config.settings.items():
        now, default = state.settings[name], declared[name].default if name in declared else None
        if name in declared and first == default and name not in changed:
            usual.append([name, short(now)])
        else:
            own.append([name, short(first), short(now) * (now != first), "" if default is None else short(default)])
    if own or usual:
        document.heading("Settings")
    if own:
        document.table(["setting", "at the start", "now, if it differs", "default"], own)
    if usual:
        with document.folded(f"{counted(len(usual), 'setting')} at the default"):
            document.table(["setting", "value"], usual)
