"""Snapshots and recorded episodes, read from their files once and shared by every tab."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path

from rlviz.store.treefile import read_tree
from rlviz.tree import Tree


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Its arrays are shared, so nobody may change them."""

    token: str
    """Names this version of the file."""
    tree: Tree

    @property
    def step(self) -> int:
        return self.tree["step"]


class Episode(Snapshot):
    """A greedy episode, as `Rollout.video` wrote it. `step` is the run's step when it was played."""

    @property
    def steps(self) -> int:
        """How many of its steps were kept."""
        return len(self.tree["actions"])

    def frame(self, t: int) -> bytes | None:
        """The JPEG from before step `t`, counted from 0. `frame(steps)` shows how the last one turned out."""
        ends = self.tree["frame_ends"]
        return self.tree["frames"][ends[t - 1] if t else 0 : ends[t]].tobytes() if t < len(ends) else None


class Recent:
    """The files last read, up to a count and a number of bytes. The newest always stays."""

    def __init__(self, most: int, budget: float) -> None:
        self._most, self._budget = most, budget
        self._kept: OrderedDict[tuple[Path, str], tuple[Snapshot, int]] = OrderedDict()
        self._lock = threading.Lock()

    def read(self, path: Path) -> Snapshot | None:
        """The file as it is now, or None if there is none."""
        with self._lock:
            try:
                stat = path.stat()
                key = path, f"{stat.st_mtime_ns}-{stat.st_size}"
                if key not in self._kept:
                    self._kept[key] = Snapshot(key[1], read_tree(path)), stat.st_size
            except FileNotFoundError:
                return None
            self._kept.move_to_end(key)
            while len(self._kept) > 1 and (len(self._kept) > self._most or self._bytes() > self._budget):
                self._kept.popitem(last=False)
            return self._kept[key][0]

    def recall(self, path: Path, token: str) -> Snapshot | None:
        with self._lock:
            return self._kept[path, token][0] if (path, token) in self._kept else None

    def _bytes(self) -> int:
        return sum(size for _, size in self._kept.values())
