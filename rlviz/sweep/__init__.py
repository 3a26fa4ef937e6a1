"""Many runs from one request: a grid of settings times seeds, on this machine's cores or on Ray.

Only the processes that train import PyTorch.
"""

from rlviz.sweep.plan import Plan, make_plan
from rlviz.sweep.record import Place, Sweep, list_sweeps

__all__ = ["Place", "Plan", "Sweep", "list_sweeps", "make_plan"]
