"""The network's tree of named modules, with a switch that freezes each."""

from collections.abc import Sequence
from html import escape
from typing import Any

import streamlit as st

from rlviz.figures.base import dimensions
from rlviz.tree import Tree
from rlviz.ui.controls import bound
from rlviz.ui.text import code
from rlviz.ui.view import RunView

MOST_ROWS = 80


def module_tree(run: RunView, modules: Sequence[Tree]) -> None:
    frozen, devices = _wanted(run), ", ".join(sorted({module["device"] for module in modules}))
    total = sum(module["parameters"] for module in modules if module["shapes"])
    resting = sum(module["parameters"] for module in modules if module["shapes"] and _within(module["name"], frozen))
    summary = f"{total:,} parameters on {devices}" + f", {resting:,} frozen" * bool(resting)
    with st.container(border=True, gap=None, key="modules"):
        st.html(f'<div class="rl-heading"><h4>Modules</h4>{escape(summary)}</div>')
        st.html('<div class="rl-module rl-columns"><p>name</p><p>output</p><p>parameters</p><p>frozen</p></div>')
        for module in modules[:MOST_ROWS]:
            with st.container(horizontal=True, vertical_alignment="center", gap=None):
                st.html(_row(module), width="stretch")
                if module["parameters"] or module["statistics"]:
                    _freeze_switch(run, module["name"], modules)
        st.html(f'<div class="rl-ack rl-footer">{escape(_footer(run, len(modules)))}</div>')


def refrozen(modules: Sequence[Tree], frozen: Sequence[str], name: str, freeze: bool) -> list[str]:
    """The shortest `frozen` setting once one module, with all inside it, is frozen or thawed."""
    learners = [module["name"] for module in modules if module["shapes"] or module["statistics"]]
    resting = {one for one in learners if (freeze if _within(one, [name]) else _within(one, frozen))}
    setting: list[str] = []
    for module in modules:  # A parent comes before its children.
        inside = {one for one in learners if _within(one, [module["name"]])}
        if inside and inside <= resting and not _within(module["name"], setting):
            setting.append(module["name"])
    return setting


def _freeze_switch(run: RunView, name: str, modules: Sequence[Tree]) -> None:
    def is_frozen() -> bool:
        return _within(name, refrozen(modules, _wanted(run), "", False))

    def write(freeze: bool) -> bool:
        run.set(frozen=refrozen(modules, _wanted(run.refresh()), name, freeze))
        return freeze

    def draw(value: bool, **widget: Any) -> None:
        st.toggle(f"Freeze {code(name)}", value, label_visibility="collapsed", width=40, **widget)

    bound(f"frozen/{run.name}/{name}", is_frozen(), write, draw)


def _row(module: Tree) -> str:
    *parents, own = module["name"].split(".")
    tensors = [f"{name} {dimensions(shape)}" for name, shape in module["shapes"].items()]
    main = [dimensions(shape) for shape in module["shapes"].values()][:1]
    name = f"<b>{escape(own)}</b> <span>{escape(' '.join([module['type'], *main]))}</span>"
    count = f"{module['parameters']:,}" if module["parameters"] else ""
    return (
        f'<div class="rl-module" title="{escape(", ".join([module["name"], *tensors]))}">'
        f'<p style="padding-left: {0.9 * len(parents):.1f}em">{name}</p>'
        f"<p>{escape(dimensions(module['output']))}</p><p>{escape(count)}</p></div>"
    )


def _footer(run: RunView, count: int) -> str:
    if _wanted(run) != run.state.settings["frozen"]:
        return "The change waits for the worker." if run.state.live else "The change waits for the run to resume."
    if count > MOST_ROWS:
        return f"These are the first {MOST_ROWS} of {count:,} modules."
    return "A frozen module keeps its weights and statistics. Gradients pass through it."


def _wanted(run: RunView) -> list[str]:
    return run.waiting.get("frozen", run.state.settings["frozen"])


def _within(name: str, modules: Sequence[str]) -> bool:
    return f"{name}.".startswith(tuple(f"{module}." for module in modules))
