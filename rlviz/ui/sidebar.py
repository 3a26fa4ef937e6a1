"""The sidebar of every page: the run picker, the run's status and its main sliders."""

from contextlib import suppress
from html import escape

import streamlit as st

from rlviz.core.errors import RlvizError, unknown
from rlviz.runs.store.presence import BEAT_SECONDS, ElsewhereError, require_here
from rlviz.runs.store.runs import Held, Listing
from rlviz.ui.public import for_viewer
from rlviz.ui.server import runs_root
from rlviz.ui.view import RunView
from rlviz.ui.widgets.controls import live_slider
from rlviz.ui.widgets.forms import close_forms
from rlviz.ui.widgets.live import REFRESH_SECONDS, refresh
from rlviz.ui.widgets.text import errors_shown

RESTING_SECONDS = 1.5
MOST_ELSEWHERE = 20


def show_run(name: str | None) -> None:
    """Select the named run, or the newest if `name` is None, and close any form. Call it from a button's action."""
    st.session_state["wanted run"] = name
    close_forms()


def pick_run(listing: Listing) -> tuple[str | None, str]:
    """Draw the run picker. Return the chosen name, and an error message if the run asked for cannot be shown."""
    kept = _renamed(st.session_state.get("run") or st.query_params.get("run"), listing)
    asked = st.session_state.pop("wanted run", kept)
    complaint = ""
    if asked and asked not in listing.runs:
        complaint = str(
            listing.elsewhere.get(asked) or listing.unreadable.get(asked) or unknown("run", asked, listing.runs)
        )
    if not listing.runs:
        return None, complaint
    name = asked if asked in listing.runs else next(iter(listing.runs))
    if "run" not in st.session_state and name != st.query_params.get("run"):
        st.query_params["run"] = name  # Streamlit leaves a widget's first value out of the URL.
    if name != st.session_state.get("run"):
        st.session_state["run"] = name
    # After the Back button or a link, only the widget's return value is current. Session state has the old run.
    picked = st.selectbox(
        "Run",
        list(listing.runs),
        None,
        key="run",
        on_change=close_forms,
        bind="query-params",
        required=True,
        label_visibility="collapsed",
    )
    if picked is None:  # The user went back to a URL that names no run, or a run that no longer exists.
        st.rerun()
    with suppress(RlvizError):
        shown = st.session_state.setdefault("shown runs", {})
        shown.pop(picked, None)
        shown[picked] = Held.of(runs_root() / picked, listing.runs[picked])
    return picked, complaint


def _renamed(name: str | None, listing: Listing) -> str | None:
    """The current name of the run that this tab showed as `name`.

    The tab follows its run when that is renamed from elsewhere, even if another run then takes the old name.
    """
    shown: dict[str, Held] = st.session_state.get("shown runs", {})
    if name not in shown or (name in listing.runs and name != list(shown)[-1]):
        return name
    path = shown[name].find()
    return path.name if path else name


def follow(run: RunView | None, names: set[str]) -> None:
    """Keep the sidebar up to date, and rerun the page when runs come or go, or the chosen one starts or ends."""
    drawn = _phase(run)

    @st.fragment(run_every=REFRESH_SECONDS if run and run.state.live else RESTING_SECONDS)
    def heartbeat() -> None:
        if folder_names() != names:
            st.rerun()
        if run is None:
            return
        with errors_shown():
            refresh(run)
            if _phase(run) != drawn:
                st.rerun()
            run.folder.watch()
            _status(run)
            for name, declared in run.state.description.settings.items():
                if declared.param.slider and run.state.steerable and name not in run.state.unused:
                    live_slider(run, name)

    heartbeat()


@st.fragment(run_every=BEAT_SECONDS)
def runs_elsewhere(names: list[str]) -> None:
    """List the runs that are training on other machines. When one ends, rerun the page so that it can be opened."""
    for name in names[:MOST_ELSEWHERE]:
        try:
            require_here(runs_root() / name)
            st.rerun()
        except ElsewhereError as away:
            summary = escape(f"{name}: training on {away.host}, at step {away.step:,}")
            advice = for_viewer(str(away))
            st.html(f'<p class="rl-small" title="{escape(advice)}">{summary}</p>')
    with st.expander("How to watch it"):
        st.text(advice)


def folder_names() -> set[str]:
    with suppress(OSError):
        return {path.name for path in runs_root().iterdir() if not path.name.startswith(".")}
    return set()


def _phase(run: RunView | None) -> object:
    """A summary of the run's state that changes whenever the parts of a page that do not refresh must be redrawn."""
    return run and (run.state.live or (run.state.status, run.state.step, run.state.epoch))


def _status(run: RunView) -> None:
    state = run.state
    status = "silent" if run.silence else state.status
    badge = f'<span class="rl-badge" data-status="{escape(status)}">{escape(status.capitalize())}</span>'
    progress = f"at step {state.step:,}" + (f" · {state.activity}" if state.activity else "")
    device = {"cuda": " on the GPU", "cpu": " on the CPU"}.get(state.device, "")
    task = [state.config.env.rpartition("/")[2], f"seed {state.config.seed}" * state.description.seeded]
    lines = [state.description.title + device, " · ".join(filter(None, task))]
    lines += [f"Imitates the rule until step {state.taught_until:,}"] * (state.step < state.taught_until)
    details = "".join(f'<div title="{escape(line)}">{escape(line)}</div>' for line in lines if line.lower() != status)
    st.html(f'<div class="rl-status"><div>{badge} {escape(progress)}</div>{details}</div>')
