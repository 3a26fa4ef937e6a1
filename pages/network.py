"""Any agent's network: its modules, the numbers in them, its updates and its time."""

import streamlit as st

from rlviz.ui.network import charts
from rlviz.ui.network.tree import module_tree
from rlviz.ui.shell import page_run
from rlviz.ui.view import RunView
from rlviz.ui.widgets.live import latest_snapshot, live


@live
def page(run: RunView) -> None:
    with st.container():
        if snapshot := latest_snapshot(run):
            networks = charts.timeline(run, snapshot)
            charts.histograms(run, networks)
            left, right = st.columns(2)
            with left:
                module_tree(run, snapshot.tree["network"]["modules"])
            with right:
                charts.dormant_units(run, networks)
    charts.clipping(run)
    charts.time_shares(run)


page(page_run("network", about="Weights, gradients and activations over time"))
