"""What prioritized DQN replays, and whether its priorities are doing anything."""

from rlviz.ui import replay, replay_transitions
from rlviz.ui.shell import choose_view, page_run

VIEWS = {
    "Priorities": replay.priorities,
    "Effect": replay.effect,
    "Gallery": replay_transitions.gallery,
    "Table": replay_transitions.transitions,
    "Learning": replay.learning,
}

run = page_run("dqn", about="What an agent replays, and whether its priorities matter")
VIEWS[choose_view(VIEWS)](run)
