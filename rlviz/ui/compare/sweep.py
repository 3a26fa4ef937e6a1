"""Sweeps on the Compare page: the form that starts one, and the progress of those that are not done."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import streamlit as st

from rlviz.agents.registry import AGENTS
from rlviz.core.config.run_config import DEVICES
from rlviz.core.config.settings import MOST_STEPS, Declaration
from rlviz.core.config.text import parse_pairs
from rlviz.core.errors import RlvizError
from rlviz.experiments.compare.groups import gathered
from rlviz.experiments.sweep import Place, Sweep, forget_sweep, list_sweeps, make_plan, start_detached
from rlviz.experiments.sweep.plan import ARGUMENT, MOST_TRIALS, parse_values
from rlviz.experiments.sweep.record import MOST_JOBS
from rlviz.experiments.sweep.runner import run_sweep
from rlviz.experiments.tune.runner import run_tuning
from rlviz.figures.base import how_many
from rlviz.ui.compare.choice import show_sweep
from rlviz.ui.compare.tuning import tuning_progress
from rlviz.ui.gestures.buttons import control_button
from rlviz.ui.lab.start import MOST_SEED, argument_lines, choose_task, setting_fields, trial_fields
from rlviz.ui.public import for_viewer
from rlviz.ui.server import read_only, runs_root
from rlviz.ui.sidebar import RESTING_SECONDS
from rlviz.ui.widgets.controls import typed
from rlviz.ui.widgets.dialog import dialog
from rlviz.ui.widgets.forms import SWEEP, close_forms, forms, kept, kept_choice, kept_name, open_form
from rlviz.ui.widgets.text import code, errors_shown, notice, stats

MOST_SHOWN = 5
STARTING = "Starting workers, and checking that every trial can be built…"


def sweep_form() -> None:
    """Draw the "New sweep" button, and the dialog with its form while that is open."""
    control_button("New sweep", partial(open_form, SWEEP, True), key="sweep/new", icon=":material/grid_view:")
    if SWEEP in forms() and not read_only():
        with st.container(key="dialog-slot"):
            dialog("A new sweep", _form, wide=True)


def sweep_progress() -> None:
    """Draw a progress card for each of the newest sweeps that are running or have unfinished trials.

    The list refreshes itself, so a sweep that is started from a terminal appears too.
    """
    st.fragment(_progress, run_every=RESTING_SECONDS)()


def _form() -> None:
    agent, env, preset = choose_task("dqn", "rlviz/Chain-v0")
    kind = AGENTS[agent]
    declared, values = kind.settings.declarations(), kind.settings.parse(kind.preset(preset).settings).model_dump()
    keys = kept(f"keys/{agent}", list(kind.first_grid), partial(_keys_field, declared))
    with st.container(key="grid-sweep"):
        texts = {key: _values_field(agent, key, declared.get(key), values.get(key, "")) for key in keys}
    left, middle, right = st.columns(3)
    about = "How many seeds to run for each combination of values."
    seeds = kept("seeds", 10, partial(left.number_input, "Seeds", 1, MOST_TRIALS, help=about))
    steps = kept("steps", kind.preset(preset).steps, partial(middle.number_input, "Steps", 1, MOST_STEPS, step=1_000))
    with right:
        name = kept_name()
    with st.expander("Where and how it runs"):
        seed, place, arguments = _further_fields()
    task = trial_fields()
    with st.expander("Other settings"):
        fields = setting_fields(kind, preset, key=f"sweep/setting/{agent}", without=keys)
    grid = {key: parse_values(key, text) for key, text in texts.items()}
    settings = {setting: typed(declared[setting], value) for setting, value in fields.items()}
    env_kwargs = parse_pairs(arguments)
    plan = make_plan(
        agent,
        env,
        grid,
        seeds,
        seed=seed,
        steps=steps,
        preset=preset,
        settings=settings,
        env_kwargs=env_kwargs,
        **task(),
    )

    def start() -> None:
        show_sweep(start_detached(runs_root(), plan, name, place, new=True).name)
        close_forms()

    control_button(
        f"Start {how_many(len(plan.trials), 'trial')}",
        start,
        key="sweep/start",
        doing=STARTING,
        reads_fields=True,
        type="primary",
        width="stretch",
        icon=":material/play_arrow:",
    )


def _keys_field(declared: Iterable[str], value: list[str], **widget: Any) -> None:
    about = f"To sweep an argument of the environment, type {ARGUMENT}NAME."
    options = sorted({*declared, *value})
    st.multiselect("Settings to sweep", options, value, help=about, accept_new_options=True, **widget)


def _values_field(agent: str, key: str, declared: Declaration | None, usual: Any) -> str:
    """Draw the field for the values of a setting, or without `declared` of an argument of the environment."""
    if not declared and not (key.startswith(ARGUMENT) and key.removeprefix(ARGUMENT).isidentifier()):
        raise RlvizError(f"{key!r} is not a setting. Write an argument of the environment as {ARGUMENT}NAME.")
    first = AGENTS[agent].first_grid.get(key) or (usual if isinstance(usual, str) else json.dumps(usual))
    about = f"{declared.param.help} Values with commas between, each {declared.accepts}." if declared else None
    draw = partial(st.text_input, f"Values of {key if declared else code(key)}", help=about)
    return kept(f"sweep/values/{agent}/{key}", first, draw)


def _further_fields() -> tuple[int, Place, list[str]]:
    def draw_jobs(value: int | None, key: str, disabled: bool) -> None:
        right.number_input(
            "Trials at once", 1, MOST_JOBS, value, placeholder="one a core", disabled=disabled or bool(ray), key=key
        )

    left, middle, right = st.columns(3)
    seed = kept("seed", 0, partial(left.number_input, "First seed", 0, MOST_SEED))
    with middle:
        device = kept_choice(
            "device", "Device", list(DEVICES), DEVICES[0], help="On Ray, cuda asks for a GPU for each trial."
        )
    hints = {"placeholder": "none: this machine's cores", "help": "A Ray address, or `local` to start a cluster."}
    ray = kept("ray", "", partial(st.text_input, "Ray cluster", **hints)).strip()
    jobs = kept("jobs", None, draw_jobs)
    return seed, Place(device, None if ray else jobs, ray or None), argument_lines("length = 8")


def _progress() -> None:
    shown = 0
    for sweep in list_sweeps(runs_root()):
        with errors_shown():
            if progress := tuning_progress(sweep) if sweep.plan.search else _sweep_progress(sweep):
                with st.container(border=True, key=f"sweep-{sweep.name}"):
                    _card(sweep, *progress)
                if (shown := shown + 1) == MOST_SHOWN:
                    return


def _sweep_progress(sweep: Sweep) -> tuple[dict[str, str], float] | None:
    """The figures for a sweep's card, and the share of its steps that is done. None once every trial is done."""
    trials = sweep.statuses()
    counts = Counter(one.status for one in trials.values())
    if counts["done"] == len(trials):
        return None
    steps = {name: trial.steps for name, trial in sweep.trials.items()}
    figures = {"Done": f"{counts['done']:,} of {len(trials):,}", "Running": f"{counts['running']:,}"}
    figures |= {
        "Waiting" if sweep.live else "Unfinished": f"{counts['unfinished']:,}",
        "Failed": f"{counts['failed']:,}",
    }
    return figures, sum(min(one.step, steps[name]) for name, one in trials.items()) / sum(steps.values())


def _card(sweep: Sweep, figures: dict[str, str], share: float) -> None:
    live = sweep.live
    phase = "has trials missing" if not live else "is stopping" if sweep.stop_path.exists() else "is running"
    title, middle, buttons = st.columns([3, 4, 3], vertical_alignment="center")
    title.markdown(f"{code(sweep.name)} {phase}")
    with middle:
        stats(figures, share)
    with buttons, st.container(horizontal=True, horizontal_alignment="right"):
        _buttons(sweep, live)
    if figures["Failed"] != "0" and (failed := _failures(sweep)):
        with st.container(height=200 if len(failed) > 6 else "content", border=False):
            # The plan is passed too, so that `for_viewer` learns which secrets an error message may quote.
            notice(for_viewer((_by_cause(failed), sweep.plan.base))[0], "error")


def _buttons(sweep: Sweep, live: bool) -> None:
    def offer(label: str, icon: str, action: Callable[[], Any], **more: Any) -> None:
        control_button(label, action, key=f"sweep/{icon}/{sweep.name}", icon=f":material/{icon}:", **more)

    if live:
        offer("Stop", "stop", sweep.stop, help="Each running trial takes a checkpoint first.")
        return
    where = f"on Ray at {code(sweep.place.ray)}" if sweep.place.ray else "on this machine"
    run = run_tuning if sweep.plan.search else run_sweep
    finish = partial(start_detached, sweep.root, sweep.plan, sweep.name, sweep.place, run=run)
    offer("Finish", "play_arrow", finish, doing=STARTING, type="primary", help=f"Train what is missing, {where}.")
    offer("Forget", "close", partial(forget_sweep, sweep), help="Delete the record of this sweep. Its runs stay.")


def _failures(sweep: Sweep) -> dict[str, str]:
    failed = {name: one.cause for name, one in sweep.statuses().items() if one.status == "failed"}
    return (sweep.news().failures if sweep.plan.search else {}) | failed  # A search also fails a run with no score.


def _by_cause(failures: dict[str, str]) -> str:
    """Describe the failed trials with one line for each cause, since one mistake often fails many trials."""
    alike = gathered(failures, failures.__getitem__)
    return "\n".join(f"{', '.join(names)}: {failures[names[0]]}" for names in alike)
