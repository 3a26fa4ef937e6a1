"""A tuning on the Compare page: its trials as they come in, and at the end its verdict and its command."""

from functools import partial

import streamlit as st

from rlviz.core.errors import RlvizError
from rlviz.experiments.sweep.record import Sweep, open_sweep
from rlviz.experiments.tune.conclusion import conclusion_of
from rlviz.experiments.tune.plan import search_of
from rlviz.experiments.tune.report import shown_columns, train_command, trial_rows
from rlviz.experiments.tune.trials import read_trials
from rlviz.ui.compare.choice import show_runs, show_sweep
from rlviz.ui.gestures.buttons import button
from rlviz.ui.public import for_viewer
from rlviz.ui.sidebar import RESTING_SECONDS
from rlviz.ui.widgets.links import LAB, link
from rlviz.ui.widgets.text import code, errors_shown, notice, plain_table

SEARCHING = (
    "A score is the mean greedy return on the training environment. All trials share one seed, so the best score is "
    "partly luck. The verdict comes once the best trial and the defaults have trained on fresh seeds."
)
PAIRED = (
    "This verdict compares runs of the same seed on the same episodes. The comparison below does not pair them, so it "
    "can miss a gain that this one finds."
)


def tuning_card(sweep: Sweep, chosen: set[str]) -> None:
    """Draw the card of a tuning, some of whose runs are `chosen`. The page reruns whenever the tuning adds a run."""
    drawn = sweep.compared

    @st.fragment(run_every=RESTING_SECONDS)
    def draw() -> None:
        try:
            now = open_sweep(sweep.root, sweep.name)
        except RlvizError:  # It has been forgotten.
            st.rerun()
        if now.compared != drawn:
            st.rerun()
        with st.container(border=True, key=f"tuning-{sweep.name}"), errors_shown():
            _card(now, chosen)

    draw()


def tuning_progress(sweep: Sweep) -> tuple[dict[str, str], float] | None:
    """The figures for a tuning's progress card, and the share of its work that is done. None once it has ended."""
    search, trials = search_of(sweep.plan), read_trials(sweep)
    ended = [trial for trial in trials if trial.outcome != "unfinished"]
    fresh = [one.status for name, one in sweep.statuses().items() if sweep.trials[name].seed != search.seed]
    searched, failed = len(ended) > search.trials, fresh.count("failed") + sum(one.outcome == "failed" for one in ended)
    if searched and not failed and not sweep.live and conclusion_of(sweep):
        return None
    checks = len(fresh) if searched else 2 * search.fresh_seeds
    figures = {
        "Trials": f"{len(ended):,} of {max(len(trials), 1 + search.trials):,}",
        "Stopped early": f"{sum(one.outcome == 'stopped early' for one in ended):,}",
        "On fresh seeds": f"{fresh.count('done'):,} of {checks:,}",
        "Failed": f"{failed:,}",
    }
    return figures, min(1, (len(ended) + fresh.count("done")) / (1 + search.trials + checks))


def _card(sweep: Sweep, chosen: set[str]) -> None:
    conclusion, rows = conclusion_of(sweep), trial_rows(sweep, read_trials(sweep))
    searched = [row["run"] for row in rows]
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"**The tuning** {code(sweep.name)}", width="stretch")
        if conclusion and conclusion.runs:
            st.html(link("Open a run with the chosen settings", LAB, {"run": conclusion.runs[0]}), width="content")
        if chosen != set(sweep.compared) and not set(sweep.compared) & set(searched):
            button("Chart the fresh seeds", partial(show_sweep, sweep.name), key=f"tuning/latest/{sweep.name}")
        elif searched and not chosen & set(searched):
            button("Chart the trials", partial(show_runs, searched), key=f"tuning/trials/{sweep.name}")
    left, right = st.columns(2)
    with left:
        notice(conclusion.verdict if conclusion else SEARCHING)
    if rows:
        columns = for_viewer(shown_columns(rows))
        right.html(plain_table(list(columns), zip(*columns.values(), strict=True)))
    if conclusion:
        # The plan is passed too, so that `for_viewer` learns which secrets the command may quote.
        st.code(for_viewer((train_command(conclusion), sweep.plan.base))[0], "bash", wrap_lines=True)
        if conclusion.gain and not chosen & set(searched):
            st.caption(PAIRED)
