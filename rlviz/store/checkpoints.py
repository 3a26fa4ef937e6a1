"""A folder of trees filed by step, and thinned to an even spread: checkpoints, or the history of snapshots."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from rlviz.store.treefile import SUFFIX, write_tree
from rlviz.tree import Tree

FEWEST = 5
"""Files that stay whatever their size: the first, the last two, and two spread between them."""


class CheckpointFile(NamedTuple):
    step: int
    changes: int
    """How many changes had been made by then. One step can have a file from before a change and one from after."""
    path: Path


class CheckpointDir:
    def __init__(self, path: Path) -> None:
        self.path = path

    def files(self) -> list[CheckpointFile]:
        """Oldest first."""
        named = ((re.fullmatch(r"(\d+)-(\d+)", path.stem), path) for path in self.path.glob(f"*{SUFFIX}"))
        return sorted(CheckpointFile(int(match[1]), int(match[2]), path) for match, path in named if match)

    def put(self, step: int, changes: int, tree: Tree, *, durable: bool = False) -> None:
        write_tree(self.path / f"{step:012}-{changes}{SUFFIX}", tree, durable=durable)

    def drop_after(self, step: int, changes: int) -> None:
        for file in self.files():
            if file[:2] > (step, changes):
                file.path.unlink()

    def thin(self, most: int, budget: float = float("inf"), favoured: Collection[int] = ()) -> None:
        """Drop files until at most `most` are left within `budget` bytes, or until only `FEWEST` are.

        The file that leaves the smallest gap goes first, and one at a favoured step goes last.
        """
        files = self.files()
        size = sum(file.path.stat().st_size for file in files)

        def worth(index: int) -> tuple[bool, int]:
            return files[index].step in favoured, files[index + 1].step - files[index - 1].step

        while len(files) > FEWEST and (len(files) > most or size > budget):
            dropped = files.pop(min(range(1, len(files) - 2), key=worth))
            size -= dropped.path.stat().st_size
            dropped.path.unlink()
