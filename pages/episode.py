"""The Episode page: what the agent did in one episode, step by step, and why."""

import streamlit as st

from rlviz.figures.base import NothingToShowError
from rlviz.ui.episode import actions, choice, timeline
from rlviz.ui.episode.learned import learned
from rlviz.ui.episode.viewing import viewing_of
from rlviz.ui.episode.why import why
from rlviz.ui.memory.critic import critic_notice
from rlviz.ui.shell import choose_view, page_run
from rlviz.ui.view import RunView
from rlviz.ui.widgets import forgetting
from rlviz.ui.widgets.chart import STATIC
from rlviz.ui.widgets.dimension import choose_action_view
from rlviz.ui.widgets.episode import no_episode
from rlviz.ui.widgets.live import live

VIEWS = {"Why this action?": why, "Actions": actions.actions, "Steps": actions.steps, "What it learned": learned}


@live
def episode(run: RunView) -> None:
    with st.container(key="news"):
        forgetting.news(run)
    critic_notice(run)
    viewing = choice.choose(run)
    if viewing.episode is None:
        raise NothingToShowError(
            "Pick a checkpoint, and press Play." if viewing.pick == choice.PAST else no_episode(run)
        )
    above = st.container()
    views = VIEWS | ({"Inside": actions.inside} if "hidden" in viewing.tree["reasons"] else {})
    below, viewing.actions = views[choose_view(views)], choose_action_view(run)
    with above:
        timeline.timeline(run, viewing)
    below(run, viewing)


run = page_run("episode", about="What an agent did, step by step, and why")
st.html(STATIC / "memory.css")
with st.container(horizontal=True, wrap=False, key="episode-files"):
    choice.downloads(run, viewing_of(run))
episode(run)
