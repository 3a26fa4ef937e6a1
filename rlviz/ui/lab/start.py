"""The start screen: one button for a first run, one for each guided experiment, and a form for any other run."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import streamlit as st

from rlviz.agents.registry import AGENTS, make_config
from rlviz.core.config.agent_spec import AgentSpec
from rlviz.core.config.run_config import DEVICES, RunConfig
from rlviz.core.config.settings import MOST_STEPS, Settings
from rlviz.core.config.text import parse_pairs
from rlviz.envs import KNOWN
from rlviz.training import launch
from rlviz.training.evaluation.references import policies_of
from rlviz.ui.gestures.buttons import button, control_button, form
from rlviz.ui.guided import takes
from rlviz.ui.guided.experiments import EXPERIMENTS
from rlviz.ui.guided.guide import SHOWN
from rlviz.ui.lab.check import run_check, show_check
from rlviz.ui.lab.layer_editor import edit_layers
from rlviz.ui.server import read_only, runs_root
from rlviz.ui.sidebar import show_run
from rlviz.ui.widgets.chart import STATIC
from rlviz.ui.widgets.controls import typed
from rlviz.ui.widgets.forms import NEW_RUN, close_forms, entered, forms, kept, kept_choice, kept_field, kept_name
from rlviz.ui.widgets.links import go_to
from rlviz.ui.widgets.text import errors_shown, notice

MAZE = "rlviz/Maze-v0"
PLAY = ":material/play_arrow:"
TOUR_SPEED = 300
"""Steps per second for the first run, which would otherwise be over before its user had found a slider."""
MOST_SEED = 2**53 - 1
"""The largest whole number that a browser holds exactly."""
STARTING = "Starting: loading PyTorch, then building the environment and the agent…"


def start_screen(*, can_go_back: bool) -> None:
    if read_only():
        notice(f"There are no runs in {runs_root()} yet, and a read-only dashboard cannot start one.")
        return
    launch.expect_run()
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title("A new run" if can_go_back else "Watch an agent learn, and look inside it", width="stretch")
        if can_go_back:
            button("Back", close_forms, icon=":material/arrow_back:")
    st.html(STATIC / "start.css")
    ready, own = st.columns([9, 11])
    with ready, st.container(border=True, key="tour"):
        _tour()
    with ready, st.container(border=True, key="experiments", gap="xsmall", height="stretch"):
        st.subheader("Or take a one-minute experiment")
        for key, experiment in EXPERIMENTS.items():
            label = f"**{experiment.title}** {experiment.teaser}"
            _launch_button(label, partial(_start_experiment, key), key=f"experiment-{key}", icon=PLAY)
    with own, st.container(border=True, key="new-run", height="stretch"), form("run"), errors_shown():
        _form()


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


def _start_tour() -> None:
    config = make_config("nec", MAZE)
    folder = launch.start_run(config, runs_root(), None, AGENTS["nec"].preset(config.preset).steps, "auto")
    folder.log.send({"speed_limit": TOUR_SPEED})
    show_run(folder.name)


def _start_experiment(key: str) -> None:
    take = takes.fresh_take(key, runs_root())
    takes.start(take, runs_root())
    go_to("compare", take.comparison | {SHOWN: []})


def choose_task(offered: str | None, env: str = "CartPole-v1") -> tuple[str, str, str]:
    """Draw the fields for an agent, an environment and a preset, and return the three values."""

    def draw(value: str, **widget: Any) -> None:
        st.segmented_control(
            "Agent",
            list(AGENTS),
            default=value,
            format_func=lambda name: AGENTS[name].short_title or AGENTS[name].title,
            required=True,
            width="stretch",
            label_visibility="collapsed",
            **widget,
        )

    with st.container():  # A fixed place, so that nothing below moves when the field is replaced.
        agent = kept("agent", offered if offered in AGENTS else next(iter(AGENTS)), draw)
    left, right = st.columns([2, 1])
    with left:
        about = "Any Gymnasium id, `module:Id` or `path/to/file.py:ClassOrFactory`."
        env = kept("env", env, partial(st.text_input, "Environment", help=about), KNOWN).strip()
    with right:
        return (
            agent,
            env,
            kept_choice(f"preset/{agent}", "Preset", list(AGENTS[agent].presets), AGENTS[agent].preset_for(env)),
        )


def _form() -> None:
    st.subheader("Or choose your own")
    agent, env, preset = choose_task(forms().get(NEW_RUN))
    kind = AGENTS[agent]
    left, middle, right = st.columns(3)
    steps = kept("steps", kind.preset(preset).steps, partial(left.number_input, "Steps", 1, MOST_STEPS, step=1_000))
    seed = kept("seed", 0, partial(middle.number_input, "Seed", 0, MOST_SEED))
    with right:
        about = "auto takes a GPU for pictures, and the CPU for all else."
        device = kept_choice("device", "Device", list(DEVICES), DEVICES[0], help=about)
    left, right = st.columns([2, 1])
    with left:
        arguments = argument_lines("is_slippery = false")
    with right:
        name = kept_name()
    trial = trial_fields()
    with st.expander("Settings"):
        fields = setting_fields(kind, preset, key=f"setting/{agent}")
    if entered():
        # Mark the form as open. Otherwise a run started elsewhere would replace this screen while the user types.
        forms().setdefault(NEW_RUN, agent)

    def config(**more: Any) -> RunConfig:
        declared = kind.settings.declarations()
        settings = {setting: typed(declared[setting], value) for setting, value in fields.items()} | more
        return make_config(
            agent, env, seed=seed, preset=preset, settings=settings, env_kwargs=parse_pairs(arguments), **trial()
        )

    def start() -> None:
        show_run(launch.start_run(config(**layers), root=runs_root(), name=name, steps=steps, device=device).name)

    layers = edit_layers(config, agent)
    left, right = st.columns([1, 2])
    with left:
        control_button(
            "Check",
            lambda: run_check(config(), (env, arguments)),
            doing="Playing the environment for a few seconds…",
            reads_fields=True,
            icon=":material/troubleshoot:",
            width="stretch",
            help="Look for mistakes in the environment.",
        )
    with right:
        _launch_button("Launch this run", start, reads_fields=True)
    show_check((env, arguments))


def argument_lines(example: str) -> list[str]:
    return _lines("arguments", "Environment arguments", example, "One KEY=VALUE on each line.")


def trial_fields() -> Callable[[], dict[str, Any]]:
    """Draw the fields for a test environment and for the user's rules.

    Returns a function that gives them as arguments of `make_config`, or raises if they cannot be read.
    """
    with st.expander("A test, and your own rule"):
        left, right = st.columns(2)
        with left:
            about = "The agent is scored on it, and never trains on it. If empty, it is the environment above."
            draw = partial(st.text_input, "Test environment", placeholder="the same", help=about)
            test_env = kept("test env", "", draw).strip()
            about = "One KEY=VALUE on each line. Without a test environment, they change the arguments above."
            arguments = _lines("test arguments", "Test arguments", "split = test", about)
        with right:
            about = "A function from an observation to an action. The agent learns from it first, and is to beat it."
            draw = partial(st.text_input, "Start from", placeholder="rules.py:my_rule", help=about)
            start_from = kept("start from", "", draw).strip()
            about = "One FILE.py:FUNCTION on each line. The agent is compared with them on the same episodes."
            references = _lines("references", "Rules to beat", "rules.py:my_rule", about)

    def given() -> dict[str, Any]:
        test = {"test_env": test_env or None, "test_env_kwargs": parse_pairs(arguments)}
        return test | policies_of([line.strip() for line in references], start_from or None)

    return given


def _lines(key: str, label: str, example: str, about: str) -> list[str]:
    draw = partial(st.text_area, label, placeholder=example, height="content", help=about)
    return [line for line in kept(key, "", draw).splitlines() if line.strip()]


def setting_fields(kind: AgentSpec, preset: str, key: str, without: Iterable[str] = ()) -> dict[str, Any]:
    """Draw a field for each setting except `layers` and those in `without`, and return what is entered by name.

    The agent's own settings come before the common ones. As long as `key` is the same, what the user typed survives a
    change of preset.
    """
    from_rule = kind.settings.from_rule if entered().get("start from", "").strip() else {}
    values = kind.settings.parse({**kind.preset(preset).settings, **from_rule}).model_dump()
    declared = kind.settings.declarations()
    names = sorted(
        declared.keys() - {"layers", *without},
        key=lambda name: (name in Settings.model_fields, list(declared).index(name)),
    )
    with st.container(key="grid-settings"):
        return {name: kept_field(declared[name], values[name], key=f"{key}/{name}") for name in names}


def _launch_button(label: str, start: Callable[[], None], **options: Any) -> None:
    def launch_here() -> None:
        # Mark the form as open, so that if the launch fails, a run that has appeared does not replace this screen.
        forms().setdefault(NEW_RUN, None)
        start()

    control_button(label, launch_here, doing=STARTING, width="stretch", **options)
