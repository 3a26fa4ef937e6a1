"""Any agent's network: its modules, the numbers in them, its updates and its time."""

import streamlit as st

from rlviz.ui import network
from rlviz.ui.live import latest_snapshot, live
from rlviz.ui.network_tree import module_tree
from rlviz.ui.shell import page_run
from rlviz.ui.view import RunView


@live
def page(run: RunView) -> None:
    with st.container():
        if snapshot := latest_snapshot(run):
            networks = network.timeline(run, snapshot)
            network.histograms(run, networks)
            left, right = st.columns(2)
            with left:
                module_tree(run, snapshot.tree["network"]["modules"])
            with right:
                network.dormant_units(run, networks)
    network.clipping(run)
    network.time_shares(run)


page(page_run(about="Weights, gradients and activations over time"))
