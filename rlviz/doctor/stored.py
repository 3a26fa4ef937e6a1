"""The doctor on a run's folder. It runs none of the run's code."""

from rlviz.analysis.downsampling import Curve
from rlviz.doctor import Diagnosis, Evidence, diagnose
from rlviz.store import tables
from rlviz.store.best import best_checkpoint
from rlviz.store.folder import RunFolder


def diagnosis_of(folder: RunFolder) -> Diagnosis:
    state, points, best = folder.state(), tables.points(folder), best_checkpoint(folder)

    def curve(name: str) -> Curve:
        return Curve().extended(*points.get(name, ([], [])))

    return diagnose(Evidence.of(state, curve, best.step if best else None))
