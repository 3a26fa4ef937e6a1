"""Sweeps on the Compare page: the form that starts one, and the progress of those that are not done."""

import json
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st

from rlviz.agents.registry import AGENTS
from rlviz.config.run import DEVICES
from rlviz.config.settings import MOST_STEPS, Declaration
from rlviz.config.text import parse_pairs
from rlviz.figures.base import how_many
from rlviz.sweep import Place, Sweep, TrialStatus, forget_sweep, list_sweeps, make_plan, start_detached
from rlviz.sweep.plan import MOST_TRIALS, parse_values
from rlviz.sweep.record import MOST_JOBS
from rlviz.ui.compare.choice import show_sweep
from rlviz.ui.lab.start import argument_lines, choose_task, launches, setting_fields
from rlviz.ui.server import read_only, require_control, runs_root
from rlviz.ui.sidebar import RESTING_SECONDS
from rlviz.ui.widgets.controls import kept, typed
from rlviz.ui.widgets.text import code, errors_shown, notice, stats

FORM, LAUNCH = "sweep/form", "sweep/launch"
"""Keys in the session's state: whether the form is open, and its last start, which stays there if it failed."""
MOST_SHOWN = 5


def sweep_form() -> None:
    """A button that opens the form. Call it before the pickers, which it turns to the sweep that it starts."""
    launch = st.session_state.get(LAUNCH)
    if launch and launch.done() and not launch.exception():
        show_sweep(launch.result().name)
        st.session_state.pop(FORM, None)
        del st.session_state[LAUNCH]
    if st.button("New sweep", icon=":material/grid_view:", disabled=read_only(), key="sweep/new"):
        st.session_state[FORM] = True
    if st.session_state.get(FORM) and not read_only():
        _form()


def sweep_progress() -> None:
    """The newest sweeps that are running or have trials missing. One that starts in a terminal shows up by itself."""
    if not st.session_state.get(FORM):  # It was closed while a sweep was starting.
        with st.container(key="sweep-launch"), errors_shown():
            _await_launch()
    st.fragment(_progress, run_every=RESTING_SECONDS)()


def _close() -> None:
    """A callback, so it removes no key: the rerun that it has just superseded may be listing them."""
    st.session_state[FORM] = False
    if (launch := st.session_state.get(LAUNCH)) and launch.done() and launch.exception():
        st.session_state[LAUNCH] = None


@st.dialog("A new sweep", width="medium", on_dismiss=_close)
def _form() -> None:
    agent, env, preset = choose_task("dqn", "rlviz/Chain-v0")
    kind = AGENTS[agent]
    declared, values = kind.settings.declarations(), kind.settings.parse(kind.preset(preset).settings).model_dump()
    keys = st.multiselect(
        "Settings to sweep", sorted(declared), list(kind.first_grid), key=f"sweep/keys/{agent}", persist_state="page"
    )
    with st.container(key="grid-sweep"):
        texts = {key: _values_field(agent, declared[key], values[key]) for key in keys}
    left, middle, right = st.columns(3)
    seeds = left.number_input("Seeds", 1, MOST_TRIALS, 10, key="sweep/seeds", help="For each combination of values.")
    steps = kept("steps", kind.preset(preset).steps, partial(middle.number_input, "Steps", 1, MOST_STEPS, step=1_000))
    name = right.text_input("Name", placeholder="automatic", key="sweep/name").strip()
    with st.expander("Where and how it runs"):
        seed, place, arguments = _further_fields()
    with st.expander("Other settings"):
        entered = setting_fields(kind, preset, key=f"sweep/setting/{agent}", without=keys)
    with errors_shown():
        grid = {key: parse_values(key, text) for key, text in texts.items()}
        settings = {setting: typed(declared[setting], value) for setting, value in entered.items()}
        env_kwargs = parse_pairs(arguments)
        plan = make_plan(
            agent, env, grid, seeds, seed=seed, steps=steps, preset=preset, settings=settings, env_kwargs=env_kwargs
        )
        label = f"Start {how_many(len(plan.trials), 'trial')}"
        if st.button(label, type="primary", width="stretch", icon=":material/play_arrow:", key="sweep/start"):
            _launch(LAUNCH, partial(start_detached, runs_root(), plan, name or None, place, new=True))
        _await_launch()


def _values_field(agent: str, declared: Declaration, usual: Any) -> str:
    first = AGENTS[agent].first_grid.get(declared.name) or (usual if isinstance(usual, str) else json.dumps(usual))
    about = f"{declared.param.help} Values with commas between, each {declared.accepts}."
    draw = partial(st.text_input, f"Values of {declared.name}", help=about)
    return kept(f"sweep/values/{agent}/{declared.name}", first, draw)


def _further_fields() -> tuple[int, Place, list[str]]:
    left, middle, right = st.columns(3)
    seed = left.number_input("First seed", 0, 2**53 - 1, key="sweep/seed")
    device = middle.selectbox("Device", DEVICES, key="sweep/device", help="On Ray, cuda asks for a GPU for each trial.")
    ray = st.text_input(
        "Ray cluster",
        placeholder="none: this machine's cores",
        key="sweep/ray",
        help="Its address. `local` starts one.",
    ).strip()
    jobs = right.number_input(
        "Trials at once", 1, MOST_JOBS, None, placeholder="one a core", disabled=bool(ray), key="sweep/jobs"
    )
    arguments = argument_lines("length = 8", key="sweep/arguments")
    return seed, Place(device, None if ray else jobs, ray or None), arguments


def _await_launch() -> None:
    if launch := st.session_state.get(LAUNCH):
        with st.spinner("Starting workers, and checking that every trial can be built…", show_time=True):
            launch.exception()
        launch.result()
        st.rerun()


def _launch(key: str, start: Callable[[], Sweep]) -> None:
    """Beside the script, so that neither a second click nor a rerun repeats it or loses it."""
    require_control()
    if not (launch := st.session_state.get(key)) or launch.done():
        st.session_state[key] = launches.submit(start)


def _progress() -> None:
    shown = 0
    for sweep in list_sweeps(runs_root()):
        trials = sweep.statuses()
        if any(one.status != "done" for one in trials.values()):
            with st.container(border=True, key=f"sweep-{sweep.name}"), errors_shown():
                _card(sweep, trials)
            if (shown := shown + 1) == MOST_SHOWN:
                return


def _card(sweep: Sweep, trials: dict[str, TrialStatus]) -> None:
    launch = st.session_state.get(f"{LAUNCH}/{sweep.name}")
    live = sweep.live or bool(launch and not launch.done())
    counts = Counter(one.status for one in trials.values())
    steps = {name: trial.steps for name, trial in sweep.trials.items()}
    share = sum(min(one.step, steps[name]) for name, one in trials.items()) / sum(steps.values())
    phase = "has trials missing" if not live else "is stopping" if sweep.stop_path.exists() else "is running"
    title, middle, buttons = st.columns([3, 4, 3], vertical_alignment="center")
    title.markdown(f"{code(sweep.name)} {phase}")
    with middle:
        figures = {"Done": f"{counts['done']:,} of {len(trials):,}", "Running": f"{counts['running']:,}"}
        figures |= {"Waiting" if live else "Unfinished": f"{counts['unfinished']:,}", "Failed": f"{counts['failed']:,}"}
        stats(figures, share)
    with buttons, st.container(horizontal=True, horizontal_alignment="right"):
        _buttons(sweep, live)
    if counts["failed"]:
        with st.container(height=200 if counts["failed"] > 6 else "content", border=False):
            notice(_failures(trials), "error")
    if launch and not live:
        launch.result()


def _buttons(sweep: Sweep, live: bool) -> None:
    def pressed(label: str, icon: str, **more: Any) -> bool:
        key = f"sweep/{icon}/{sweep.name}"
        return st.button(label, icon=f":material/{icon}:", disabled=read_only(), key=key, **more)

    where = f"on Ray at {code(sweep.place.ray)}" if sweep.place.ray else "on this machine"
    if live:
        if pressed("Stop", "stop", help="Each running trial takes a checkpoint first."):
            require_control()
            sweep.stop()
            st.rerun()
    elif pressed("Finish", "play_arrow", type="primary", help=f"Train what is missing, {where}."):
        _launch(f"{LAUNCH}/{sweep.name}", partial(start_detached, sweep.root, sweep.plan, sweep.name, sweep.place))
        st.rerun()
    elif pressed("Forget", "close", help="Delete the record of this sweep. Its runs stay."):
        require_control()
        forget_sweep(sweep)
        st.rerun()


def _failures(trials: dict[str, TrialStatus]) -> str:
    """A line for each cause, since a mistake often fails many trials alike."""
    by_cause: dict[str, list[str]] = {}
    for name, one in trials.items():
        if one.status == "failed":
            by_cause.setdefault(one.cause, []).append(name)
    return "\n".join(f"{', '.join(names)}: {cause}" for cause, names in by_cause.items())
