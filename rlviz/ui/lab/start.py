"""The start screen: one button for a first run, one for each guided experiment, and a form for any other run."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import streamlit as st

from rlviz.agents.registry import AGENTS, make_config
from rlviz.config.agent import AgentSpec
from rlviz.config.run import DEVICES, RunConfig
from rlviz.config.settings import MOST_STEPS, Settings
from rlviz.config.text import parse_pairs
from rlviz.envs import KNOWN
from rlviz.errors import RlvizError
from rlviz.store.folder import RunFolder
from rlviz.training import launch
from rlviz.ui.guided import takes
from rlviz.ui.guided.experiments import EXPERIMENTS
from rlviz.ui.guided.guide import SHOWN
from rlviz.ui.lab.check import run_check, show_check
from rlviz.ui.lab.layer_editor import edit_layers
from rlviz.ui.server import read_only, require_control, runs_root
from rlviz.ui.sidebar import CLICKED, LAUNCH, NEW_RUN, close_forms, forms, switch_to_run
from rlviz.ui.widgets.chart import STATIC
from rlviz.ui.widgets.controls import ENTERED, clear_form, kept, kept_field, typed
from rlviz.ui.widgets.links import go_to
from rlviz.ui.widgets.text import errors_shown, notice

MAZE = "rlviz/Maze-v0"
PLAY = ":material/play_arrow:"
TOUR_SPEED = 300
"""Steps per second for the first run, which would otherwise be over before its user had found a slider."""
launches = ThreadPoolExecutor(thread_name_prefix="launch")


def start_screen(*, can_go_back: bool) -> None:
    if read_only():
        notice(f"There are no runs in {runs_root()} yet, and a read-only dashboard cannot start one.")
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title("A new run" if can_go_back else "Watch an agent learn, and look inside it", width="stretch")
        if can_go_back:
            st.button("Back", icon=":material/arrow_back:", on_click=close_forms)
    st.html(STATIC / "start.css")
    news = st.container(key="news")
    ready, own = st.columns([9, 11])
    with ready, st.container(border=True, key="tour"):
        _tour()
    with ready, st.container(border=True, key="experiments", gap="xsmall", height="stretch"):
        st.subheader("Or take a one-minute experiment")
        for key, experiment in EXPERIMENTS.items():
            label = f"**{experiment.title}** {experiment.teaser}"
            _launch_button(label, partial(_start_experiment, key), key=f"experiment-{key}", icon=PLAY)
    with own, st.container(border=True, key="new-run", height="stretch"), errors_shown():
        _form()
    forms().get(CLICKED, set()).clear()
    with news, errors_shown():
        _await_launch()


def _tour() -> None:
    st.subheader("Neural Episodic Control in a maze")
    with st.container(horizontal=True, wrap=False):
        st.image(STATIC / "maze.png", width=150)
        with st.container(gap="xsmall", height="stretch", vertical_alignment="distribute"):
            st.write(
                "The agent writes what it meets into a memory, and acts on what it recalls. "
                "Move its sliders while it learns, then ask the memory why it turns where it does."
            )
            _launch_button("Start", _start_tour, type="primary", icon=PLAY)


def _start_tour() -> RunFolder:
    config = make_config("nec", MAZE)
    folder = launch.start_run(config, runs_root(), None, AGENTS["nec"].preset(config.preset).steps, "auto")
    folder.log.send({"speed_limit": TOUR_SPEED})
    return folder


def _start_experiment(key: str) -> takes.Take:
    take = takes.fresh_take(key, runs_root())
    takes.start(take, runs_root())
    return take


def choose_task(offered: str | None, env: str = "CartPole-v1") -> tuple[str, str, str]:
    """Fields for an agent, an environment and a preset. They open a form, so call this before its other fields."""
    if "form/agent" not in st.session_state:
        clear_form()
    agent = st.segmented_control(
        "Agent",
        list(AGENTS),
        default=offered if offered in AGENTS else next(iter(AGENTS)),
        format_func=lambda name: AGENTS[name].short_title or AGENTS[name].title,
        required=True,
        key="form/agent",
        width="stretch",
        label_visibility="collapsed",
    )
    left, right = st.columns([2, 1])
    with left, st.container(horizontal=True, vertical_alignment="bottom", gap="xxsmall", wrap=False):
        env = _environment(env)
    presets = list(AGENTS[agent].presets)

    def draw(preset: str, **widget: Any) -> None:
        right.selectbox("Preset", presets, presets.index(preset), **widget)

    return agent, env, kept(f"preset/{agent}", AGENTS[agent].preset_for(env), draw)


def _environment(offered: str) -> str:
    """A text box beside a menu. A select box would drop what was typed unless Enter followed."""

    def pick() -> None:
        if known := st.session_state["form/known"]:
            st.session_state[ENTERED]["env"] = known

    about = "Any Gymnasium id, `module:Id` or `path/to/file.py:ClassOrFactory`."
    env = kept("env", offered, partial(st.text_input, "Environment", help=about))
    st.menu_button("Pick", KNOWN, key="form/known", on_click=pick)
    return env.strip()


def _form() -> None:
    st.subheader("Or choose your own")
    agent, env, preset = choose_task(forms().get(NEW_RUN))
    kind = AGENTS[agent]
    left, middle, right = st.columns(3)
    steps = kept("steps", kind.preset(preset).steps, partial(left.number_input, "Steps", 1, MOST_STEPS, step=1_000))
    seed = middle.number_input("Seed", 0, 2**53 - 1)
    device = right.selectbox("Device", DEVICES, help="auto takes a GPU for pictures, and the CPU for all else.")
    left, right = st.columns([2, 1])
    with left:
        arguments = argument_lines("is_slippery = false", key="arguments")
    name = right.text_input("Name", placeholder="automatic")
    with st.expander("Settings"):
        entered = setting_fields(kind, preset, key=f"setting/{agent}")
    if st.session_state[ENTERED] or arguments or name or seed:
        forms().setdefault(NEW_RUN, agent)  # Or the first run to appear would take this screen's place.

    def config(**more: Any) -> RunConfig:
        declared = kind.settings.declarations()
        settings = {setting: typed(declared[setting], value) for setting, value in entered.items()} | more
        return make_config(agent, env, seed=seed, preset=preset, settings=settings, env_kwargs=parse_pairs(arguments))

    layers = edit_layers(config, agent)
    start = partial(launch.start_run, root=runs_root(), name=name.strip() or None, steps=steps, device=device)
    left, right = st.columns([1, 2])
    checks = left.button(
        "Check", icon=":material/troubleshoot:", width="stretch", help="Look for mistakes in the environment."
    )
    with right:
        _launch_button("Launch this run", lambda: start(config(**layers)))
    if checks:
        run_check(config())
    with suppress(RlvizError):  # Half-typed arguments are no mistake yet.
        show_check(env, parse_pairs(arguments))


def argument_lines(example: str, key: str) -> list[str]:
    about = "One KEY=VALUE on each line."
    text = st.text_area("Environment arguments", placeholder=example, height="content", key=key, help=about)
    return [line for line in text.splitlines() if line.strip()]


def setting_fields(kind: AgentSpec, preset: str, key: str, without: Iterable[str] = ()) -> dict[str, Any]:
    """A field for each setting but `layers` and those left out, the agent's own first.

    Under one `key`, what was typed outlasts a change of preset.
    """
    values = kind.settings.parse(kind.preset(preset).settings).model_dump()
    declared = kind.settings.declarations()
    names = sorted(
        declared.keys() - {"layers", *without},
        key=lambda name: (name in Settings.model_fields, list(declared).index(name)),
    )
    with st.container(key="grid-settings"):
        return {name: kept_field(declared[name], values[name], key=f"{key}/{name}") for name in names}


def _launch_button(label: str, start: Callable[[], RunFolder | takes.Take], **style: Any) -> None:
    """The launch runs beside the script, so that neither a second click nor a rerun repeats it or loses it."""
    clicked = forms().setdefault(CLICKED, set())  # A button's own value lasts for one rerun at most.
    st.button(label, width="stretch", on_click=clicked.add, args=[label], **style)
    if label in clicked and LAUNCH not in forms():
        require_control()
        forms().setdefault(NEW_RUN, None)  # Or the first run to appear would take this screen's place.
        forms()[LAUNCH] = launches.submit(start)


def _await_launch() -> None:
    if LAUNCH not in forms():
        return
    with st.spinner("Starting: loading PyTorch, then building the environment and the agent…", show_time=True):
        forms()[LAUNCH].exception()
    started = forms().pop(LAUNCH).result()
    if isinstance(started, takes.Take):
        go_to("compare", started.comparison | {SHOWN: []})
    switch_to_run(started.name)
