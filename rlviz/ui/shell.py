"""What surrounds every page: navigation, the sidebar, and the choice of a run."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial

import streamlit as st
from streamlit.delta_generator_singletons import context_dg_stack, get_default_dg_stack_value

from rlviz.agents.registry import AGENTS
from rlviz.core.config.description import OFFERS, Offer
from rlviz.runs.store.runs import Listing, list_runs
from rlviz.ui import sidebar
from rlviz.ui.gestures.buttons import button, report_trouble
from rlviz.ui.gestures.inbox import gestures_carried_out, inbox
from rlviz.ui.guided.guide import guide
from rlviz.ui.public import for_viewer
from rlviz.ui.server import read_only, require_gate, runs_root
from rlviz.ui.view import RunView, view_of
from rlviz.ui.widgets.chart import STATIC, serve_plotly
from rlviz.ui.widgets.forms import NEW_RUN, close_forms, forms, open_form, remember_forms, restore_forms
from rlviz.ui.widgets.links import LAB, follow_links, go_to
from rlviz.ui.widgets.text import code, errors_shown, notice

PAGES: dict[str, tuple[str, ...]] = {
    "pages/lab.py": ("Lab", "science"),
    "pages/episode.py": ("Episode", "timeline", "episode"),
    "pages/memory.py": ("Memory", "scatter_plot", "memory"),
    "pages/replay.py": ("Replay", "replay", "priorities"),
    "pages/policy.py": ("Policy", "alt_route", "policy"),
    "pages/network.py": ("Network", "account_tree", "network"),
    "pages/compare.py": ("Compare", "stacked_line_chart"),
}
"""For each page: its title, its icon, and what a run must offer for the navigation to show that page."""


class EndOfPage(Exception):  # noqa: N818
    """Raised by a page to stop drawing early.

    Pages use it instead of `st.stop`, which would keep the previous page's fragments and skip the rest of the shell.
    """


_visit: ContextVar[tuple[Listing, RunView | None]] = ContextVar("visit")


def main(*, cold: bool = False) -> None:
    """Draw the navigation, the sidebar and the current page. `cold` means that a page ran before app.py had."""
    # A rerun that follows a fragment's at once shares its thread, in which Streamlit leaves that fragment's container
    # open. The whole page would be drawn in there, which may be the sidebar.
    context_dg_stack.set(get_default_dg_stack_value())
    require_gate()
    st.set_page_config(page_icon=str(STATIC / "icon.svg"), layout="wide", initial_sidebar_state=280)
    # Until `st.navigation` is called, Streamlit ties widgets to the linked page, but all pages share the run picker.
    if cold:
        st.navigation(list(_pages(())), position="hidden")
    with gestures_carried_out(restore=restore_forms):
        remember_forms(inbox().tab)
        _draw()
        report_trouble()


def _draw() -> None:
    names, listing = sidebar.folder_names(), list_runs(runs_root())
    with st.sidebar:
        name, complaint = sidebar.pick_run(listing)
    page = st.navigation(list(_pages(listing.runs[name].description.offers if name else ())), position="top")
    st.set_page_config(page_title=f"{page.title} · rlviz")
    st.logo(str(STATIC / "logo.svg"), icon_image=str(STATIC / "icon.svg"))
    st.html(STATIC / "style.css")
    serve_plotly()
    follow_links(page.url_path)
    _leave_last_page(page.url_path)
    entered = _visit.set((listing, _open_run(listing, name, complaint, names)))
    try:
        with errors_shown(), suppress(EndOfPage):
            page.run()
    finally:
        _visit.reset(entered)


def _leave_last_page(page: str) -> None:
    """When the user changes page, clear the last error and close the open forms.

    The new-run form stays open if the new page is the Lab, since that is where it is shown.
    """
    if st.session_state.get("page", page) != page:
        inbox().trouble = ""
        if page != LAB or NEW_RUN not in forms():
            close_forms()
    st.session_state["page"] = page


def visit() -> tuple[Listing, RunView | None]:
    """Return the listing of all runs, and the run that is chosen in the sidebar (None if there is none)."""
    if _visit.get(None) is None:
        # If the server has not yet run app.py, a direct link to a page runs that page without the shell.
        main(cold=True)
        st.stop()
    return _visit.get()


def page_run(offer: Offer, *, about: str, otherwise: Callable[[RunView], None] | None = None) -> RunView:
    """Return the chosen run, for a page that needs a run with the feature `offer`. A page calls this first.

    If the run lacks that feature, the page ends here instead. It shows `about` as its title, says what is missing, and
    offers to open or start a suitable run. `otherwise` then draws whatever the page can still do for this run.
    """
    listing, run = visit()
    if run is None or not run.state.offers(offer):
        st.title(about)
        _offer_another(listing, run, offer)
        if run and otherwise:
            otherwise(run)
        raise EndOfPage
    return run


def choose_view(views: Iterable[str], first: str | None = None) -> str:
    """Draw a selector for a page's views and return the chosen name, which is kept in the URL.

    Unlike with `st.tabs`, the views that are not chosen are never computed.
    """
    names = list(views)
    # Drop another page's view, or Streamlit would put it back in the URL.
    if st.session_state.get("view") not in names:
        st.session_state.pop("view", None)
    return st.segmented_control(
        "View",
        names,
        default=first or names[0],
        required=True,
        key="view",
        bind="query-params",
        label_visibility="collapsed",
    )


def _offer_another(listing: Listing, run: RunView | None, offer: Offer) -> None:
    reason = f"{run.name} ({run.state.description.title}) has no {OFFERS[offer]}." if run else "There are no runs yet."
    agents = [name for name, spec in AGENTS.items() if offer in spec.description.offers]
    wanted = f"{AGENTS[agents[0]].title} run" if len(agents) == 1 else "run"
    notice(f"{reason} This page looks inside a {wanted}.")
    fitting = [name for name, state in listing.runs.items() if state.offers(offer)]
    with st.container(horizontal=True):
        for name in fitting[:3]:
            button(f"Open {code(name)}", partial(sidebar.show_run, name), key=f"open/{name}")
        if not read_only():
            button(f"Start a {wanted}", partial(start_another, agents[0]), icon=":material/add:", type="primary")


def start_another(agent: str) -> None:
    """Open the new-run form on the Lab page, with `agent` selected if there is an agent of that name."""
    open_form(NEW_RUN, agent)
    go_to(LAB, {})


def _pages(offers: Collection[str]) -> Iterator[st.Page]:
    for path, (title, icon, *needs) in PAGES.items():
        shown = all(need in offers for need in needs)
        yield st.Page(path, title=title, icon=f":material/{icon}:", visibility="visible" if shown else "hidden")


def _open_run(listing: Listing, name: str | None, complaint: str, names: set[str]) -> RunView | None:
    messages, run = st.container(), None
    with messages, errors_shown():
        if complaint:
            notice(complaint, "warning")
        run = view_of(runs_root() / name).refresh() if name else None
    with st.sidebar:
        sidebar.follow(run, names)
        if listing.elsewhere:
            sidebar.runs_elsewhere(list(listing.elsewhere))
        elif not listing.runs:
            st.caption(f"No runs yet. They will be kept in {code(str(runs_root()))}.")
        if read_only():
            st.caption(":material/visibility: Read-only, since this is a public viewer.")
        elif run:
            button("New run", partial(start_another, run.state.config.agent), icon=":material/add:", width="stretch")
        if listing.unreadable:
            with st.expander(f"Skipped folders ({len(listing.unreadable)})"):
                st.text(for_viewer("\n\n".join(list(listing.unreadable.values())[:20])))
    with messages, errors_shown():
        guide(listing, run)
    return run
