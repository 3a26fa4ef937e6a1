"""The run doctor's card on the Lab page. Its height is fixed, so that a finding moves nothing when it appears."""

from collections.abc import Sequence
from html import escape

import streamlit as st

from rlviz.config.description import Description
from rlviz.doctor import Diagnosis, Evidence, Fault, Finding, Trial, diagnose
from rlviz.figures.base import short
from rlviz.ui.lab.dialogs import open_dialog
from rlviz.ui.server import read_only
from rlviz.ui.view import RunView
from rlviz.ui.widgets.links import LAB, link

HEIGHT = 130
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
"""The page and the view that chart a signal, for a run that has that page. Otherwise the Lab does."""


def doctor(run: RunView) -> None:
    diagnosis = diagnose(Evidence.of(run.state, run.curve))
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
            signal = run.signals[finding.fault.signal]
            page, view = chart_place(run.state.description, signal.name)
            st.html(link(f"Chart: {signal.title}", page, {"view": view or []}, signal.name), width="content")
            if finding.symptom.trial and run.state.offers("checkpoints"):
                _offer_trial(run, finding, finding.symptom.trial)
        st.html(_explanation(finding))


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


def chart_place(run: Description, signal: str) -> tuple[str, str]:
    page, view = CHARTS.get(signal, (LAB, ""))
    return (page, view) if page in run.offers else (LAB, "")


def _offer_trial(run: RunView, finding: Finding, trial: Trial) -> None:
    forks = run.state.description.settings[trial.setting].param.live
    label, icon = ("Test in a fork", "call_split") if forks else ("Test in a new run", "add")
    if read_only() or not st.button(label, icon=f":material/{icon}:", key=f"trial/{run.key}/{finding.fault.label}"):
        return
    steps = run.checkpoints()
    before = max((step for step in steps if step < finding.symptom.since), default=min(steps, default=None))
    open_dialog("fork" if forks else "variant", run, before, trial)


def _explanation(finding: Finding) -> str:
    fault, (seen, _, trial) = finding
    text = f"{escape(seen)} This is consistent with <b>{escape(fault.name)}</b>."
    if trial:
        text += (
            f" To test that, set <code>{trial.setting}</code> to {escape(short(trial.value))}. {escape(trial.expect)}"
        )
    return f'<p class="rl-finding" role="status">{text}</p>'
