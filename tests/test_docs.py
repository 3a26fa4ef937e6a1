import re
from pathlib import Path

import pytest

from rlviz.agents.registry import AGENTS
from rlviz.cli.reference import reference

ROOT = Path(__file__).parents[1]


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs/reference.md").read_text(encoding="utf-8") == reference() + "\n"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    links = [
        (page.parent / (file or page.name), anchor)
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8"))
    ]
    assert any(anchor for _, anchor in links)
    assert [file for file, _ in links if not file.exists()] == []
    assert [(file, anchor) for file, anchor in links if anchor and anchor not in anchors(file)] == []


@pytest.mark.parametrize(("agent", "name"), [(agent, name) for agent, kind in AGENTS.items() for name in kind.presets])
def test_every_preset_is_valid(agent, name):
    kind = AGENTS[agent]
    preset = kind.preset(name)
    assert preset.settings.items() <= kind.settings.parse(preset.settings).model_dump().items()
    assert all(kind.preset_for(pattern) == name for pattern in preset.env.split())


@pytest.mark.parametrize(
    ("env", "name"),
    [
        ("ale_py:ALE/Pong-v5", "atari"),
        ("PongNoFrameskip-v4", "atari"),
        ("rlviz:rlviz/Maze-v0", "maze"),
        ("CartPole", "cartpole"),
        ("CartPole-v0", "default"),
        ("mine.py:CartPole", "default"),
    ],
)
def test_a_preset_is_found_however_its_environment_is_spelled(env, name):
    assert AGENTS["nec"].preset_for(env) == name
