"""The run doctor's card on the Lab page."""

from collections.abc import Sequence
from functools import partial
from html import escape
from typing import Any

import streamlit as st

from rlviz.core.config.description import Description
from rlviz.core.wording import listed
from rlviz.envs.check.coverage import gaps_in_run
from rlviz.experiments.sweep import Place, start_detached
from rlviz.experiments.tune.next_steps import NextSteps, next_steps
from rlviz.experiments.tune.runner import run_tuning
from rlviz.runs.doctor import Diagnosis, Evidence, Finding, diagnose
from rlviz.runs.doctor.behaviour import behaviour_gap
from rlviz.training import launch
from rlviz.ui.gestures.buttons import control_button
from rlviz.ui.lab.dialogs import open_dialog
from rlviz.ui.server import read_only
from rlviz.ui.sidebar import show_run
from rlviz.ui.view import RunView
from rlviz.ui.widgets.links import LAB, go_to, link
from rlviz.ui.widgets.text import code

HEALTH = ("memory", "Health")
CHARTS = {
    "grad_norm": ("network", ""),
    "key_drift": HEALTH,
    "key_spread": HEALTH,
    "eviction_idle": HEALTH,
    "q": ("replay", "Learning"),
    "effective_sample_size": ("replay", "Effect"),
    "entropy": ("policy", "Learning"),
}
"""The page and view that have each signal's chart. For other signals, or a run without that page, it is the Lab."""


def doctor(run: RunView) -> None:
    best = run.best()
    diagnosis = diagnose(Evidence.of(run.state, run.curve, best.step if best else None))
    with st.container(key="doctor", border=True, gap="xxsmall"):
        first, *rest = map(escape, diagnosis.verdict.passages)
        others = "".join(f" <span>{passage}</span>" for passage in rest)
        st.html(f'<p class="rl-verdict" role="status">{first}{others}</p>')
        if not read_only() and (steps := next_steps(run.state, diagnosis.verdict)):
            with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="next-steps"):
                _offer_next_steps(run, steps)
        for remark in diagnosis.remarks:
            st.html(f'<p class="rl-checked">{escape(remark.message)}</p>')
        if not diagnosis.causes:
            st.html(f'<p class="rl-checked">{escape(_checked(run, diagnosis))}</p>')
            return
        with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False, key="doctor-bar"):
            finding = _choose(run, diagnosis.causes)
            st.space("stretch")
            if finding.fault.signal not in ("", "return"):
                signal = run.signals[finding.fault.signal]
                page, view = chart_place(run.state.description, signal.name)
                st.html(link(f"Chart: {signal.title}", page, {"view": view or []}, signal.name), width="content")
            if finding.has_episode:
                st.html(link("Open the episode", "episode", {"pick": "Finding", "view": []}), width="content")
            if run.state.offers("checkpoints") and not read_only():
                _offer_test(run, finding)
        st.html(f'<p class="rl-finding">{escape(finding.message)}</p>')
        if gaps := gaps_in_run(run.state.checked, run.state.unjudged):
            st.html(f'<p class="rl-checked">{escape(gaps)}</p>')


def _checked(run: RunView, diagnosis: Diagnosis) -> str:
    gaps = gaps_in_run(run.state.checked, run.state.unjudged)
    parts = {
        "Checked for {}.": ["mistakes in the environment"] * (run.state.checked is not None and not gaps)
        + ["an agent that exploits its reward"] * bool(run.state.behaviour and not behaviour_gap(run.state))
        + [one.name for one in diagnosis.clear],
        "Too few readings so far to check for {}.": [one.name for one in diagnosis.too_early],
        'It records episodes alone (record = "episodes"), which leaves out {}.': [
            one.name for one in diagnosis.unrecorded
        ],
    }
    sentences = [sentence.format(listed(names, 10)) for sentence, names in parts.items() if names]
    return " ".join(filter(None, [*sentences, gaps, behaviour_gap(run.state)])).strip()


def _choose(run: RunView, findings: Sequence[Finding]) -> Finding:
    named = {finding.fault.label: finding for finding in findings}
    labels = list(named)
    chosen = st.pills(
        "Findings",
        labels,
        default=labels[0],
        required=True,
        key=f"finding/{run.key}",
        label_visibility="collapsed",
        wrap=False,
    )
    return named.get(chosen, findings[0])


def chart_place(run: Description, signal: str) -> tuple[str, str]:
    page, view = CHARTS.get(signal, (LAB, ""))
    return (page, view) if page in run.offers else (LAB, "")


def _offer_next_steps(run: RunView, steps: NextSteps) -> None:
    root, device = run.folder.path.parent, "cpu" if run.state.device == "cpu" else "auto"

    def start_from_rule() -> None:
        show_run(launch.start_run(steps.from_rule(), root, None, steps.steps, device).name)

    def tune() -> None:
        tuning = start_detached(root, steps.tuning(), None, Place(device), run=run_tuning)
        go_to("compare", {"sweep": tuning.name})

    style: dict[str, Any] = {"icon": ":material/school:", "key": "next/rule"}
    if steps.rule:
        about = "Start a new run like this one, whose agent first learns from that reference and then improves on it."
        label, doing = f"Start from {code(steps.rule)}", "Starting a worker…"
        control_button(label, start_from_rule, run, version=steps.rule, doing=doing, help=about, **style)
    elif not steps.config.start_from:
        about = "Add a rule of your own as a reference. This button then starts a new run that first learns from it."
        control_button("Start from a rule", partial(open_dialog, "reference", run), run, help=about, **style)
    about = (
        f"Search for better values of {listed(steps.space)} on all of this machine's cores, and check the gain on "
        "fresh seeds. That takes 20 to 30 times this run's steps. You can follow it and stop it on Compare."
    )
    control_button("Tune", tune, run, key="next/tune", doing="Starting workers…", help=about, icon=":material/tune:")


def _offer_test(run: RunView, finding: Finding) -> None:
    if trial := finding.symptom.trial:
        dialog = "fork" if run.state.description.settings[trial.setting].param.live else "variant"
    elif finding.fault.is_environments:
        dialog = "again"
    else:
        return
    label, icon = ("Test in a new run", "add") if dialog == "variant" else ("Test in a fork", "call_split")

    def offer() -> None:
        steps = run.checkpoints()
        before = max((step for step in steps if step < finding.symptom.since), default=min(steps, default=None))
        open_dialog(dialog, run, before, trial)

    control_button(label, offer, run, key=f"trial/{finding.fault.label}", icon=f":material/{icon}:")
