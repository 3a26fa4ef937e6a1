"""What is offered must keep working, so docs/interface.md lists all of it, and nothing is offered by accident."""

import inspect
import re

import pytest
from run_kit import ROOT
from typer.main import get_command

import rlviz
import rlviz.memory
from rlviz.api.run import Policy
from rlviz.cli import app

PAGE = (ROOT / "docs/interface.md").read_text(encoding="utf-8")
COMMANDS = get_command(app).commands


def call_of(function):
    """As the page writes it: `fork(name, at=None, settings=None)`."""
    parameters = [one.replace(annotation=one.empty) for one in inspect.signature(function).parameters.values()]
    signature = inspect.Signature([one for one in parameters if one.name != "self"])
    return f"{function.__name__}{signature}".replace("'", '"')


def test_the_page_lists_each_command_with_just_its_flags():
    usage = PAGE.split("```")[1].replace("[ui]", "ui").split("\nrlviz ")[1:]
    listed = {line.split()[0]: set(re.findall(r"--[\w-]+", line)) for line in usage}
    listed["sweep"] |= listed["train"]
    listed["tune"] |= listed["train"]
    flags = {
        name: {flag for one in command.params for flag in (*one.opts, *one.secondary_opts) if flag.startswith("-")}
        for name, command in COMMANDS.items()
    }
    assert flags == listed


def test_the_packages_offer_only_these_names():
    functions = ["check", "compare", "open_run", "show", "track", "train", "tune"]
    assert (rlviz.__all__, rlviz.memory.__all__) == (["RlvizError", "Run", *functions], ["DND"])
    for name in functions:
        assert call_of(getattr(rlviz, name)) in PAGE


@pytest.mark.parametrize("kind", [rlviz.Run, Policy, rlviz.memory.DND])
def test_the_page_lists_each_member_with_its_arguments(kind):
    own = [one for one in kind.__mro__ if one is kind or one.__module__.startswith("rlviz.api")]
    members = {name: member for one in own for name, member in vars(one).items() if not name.startswith("_")}
    written = [name if isinstance(member, property) else call_of(member) for name, member in members.items()]
    assert [one for one in written if f"`{one}`" not in PAGE] == []


def test_the_page_lists_each_route():
    routes = {f"/{path.stem}".replace("/lab", "/") for path in ROOT.glob("pages/*.py")}
    assert set(re.findall(r"^\| `(/\w*)`", PAGE, re.MULTILINE)) == routes
