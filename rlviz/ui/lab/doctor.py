"""The run doctor's card on the Lab page. Its height is fixed, so that a finding moves nothing when it appears."""

from collections.abc import Sequence
from html import escape

import streamlit as st

from rlviz.doctor import Diagnosis, Evidence, Fault, Finding, diagnose
from rlviz.figures.base import short
from rlviz.ui.lab.dialogs import open_dialog
from rlviz.ui.server import read_only
from rlviz.ui.view import RunView
from rlviz.ui.widgets.links import LAB, link

HEIGHT = 130
CURVES, HEALTH = (LAB, ""), ("memory", "Health")
SHARED_CHARTS = {"return": CURVES, "grad_norm": ("network", "")}
CHARTS = {
    "nec": SHARED_CHARTS | {"q": CURVES, "key_drift": HEALTH, "key_spread": HEALTH, "eviction_idle": HEALTH},
    "dqn": SHARED_CHARTS | {"q": ("replay", "Learning"), "effective_sample_size": ("replay", "Effect")},
    "pg": SHARED_CHARTS | {"entropy": ("policy", "Learning")},
}
"""The page and the view that chart a signal."""


def doctor(run: RunView) -> None:
    diagnosis = diagnose(evidence_of(run))
    with st.container(key="doctor", height=HEIGHT, gap="xsmall"):
        bar = st.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False, key="doctor-bar")
        bar.html('<div class="rl-heading"><h4>Doctor</h4></div>', width="content")
        if not diagnosis.findings:
            bar.html(f'<p class="rl-all-clear">{_verdict(diagnosis)}</p>')
            st.html(f'<p class="rl-checked">{escape(_checked(diagnosis))}</p>')
            return
        with bar:
            finding = _choose(run, diagnosis.findings)
            st.space("stretch")
            _chart_link(run, finding.fault)
            _offer_trial(run, finding)
        st.html(_explanation(finding))


def evidence_of(run: RunView) -> Evidence:
    state, spaces = run.state, run.spaces
    return Evidence(
        agent=state.config.agent,
        step=state.step,
        settings=run.settings,
        curve=run.curve,
        actions=spaces.actions,
        time_limit=spaces.time_limit,
        best_return=spaces.best_return,
        error=state.error,
    )


def _verdict(diagnosis: Diagnosis) -> str:
    if diagnosis.too_early and len(diagnosis.too_early) >= len(diagnosis.clear):
        return "The run is too young to say."
    return "Nothing found." if diagnosis.clear else "Nothing to go on."


def _checked(diagnosis: Diagnosis) -> str:
    parts = {
        "Checked for {}.": diagnosis.clear,
        "Too few readings so far to check for {}.": diagnosis.too_early,
        'It records episodes alone (record = "episodes"), which leaves out {}.': diagnosis.unrecorded,
    }
    return " ".join(sentence.format(_listed(faults)) for sentence, faults in parts.items() if faults)


def _listed(faults: Sequence[Fault]) -> str:
    *others, last = (fault.name for fault in faults)
    return f"{', '.join(others)} and {last}" if others else last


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


def _chart_link(run: RunView, fault: Fault) -> None:
    page, view = CHARTS[run.state.config.agent][fault.signal]
    label = f"Chart: {run.signals[fault.signal].title}"
    st.html(link(label, page, {"view": view or []}, fault.signal), width="content")


def _offer_trial(run: RunView, finding: Finding) -> None:
    trial, since = finding.symptom.trial, finding.symptom.since
    forks = run.state.spec.settings.declarations()[trial.setting].param.live
    label, icon = ("Test in a fork", "call_split") if forks else ("Test in a new run", "add")
    if read_only() or not st.button(label, icon=f":material/{icon}:", key=f"trial/{run.key}/{finding.fault.label}"):
        return
    steps = run.checkpoints()
    before = max((step for step in steps if step < since), default=min(steps, default=None))
    open_dialog("fork" if forks else "variant", run, before, trial)


def _explanation(finding: Finding) -> str:
    fault, (seen, _, trial) = finding
    return (
        f'<p class="rl-finding" role="status">{escape(seen)} This is consistent with <b>{escape(fault.name)}</b>. '
        f"To test that, set <code>{trial.setting}</code> to {escape(short(trial.value))}. {escape(trial.expect)}</p>"
    )
