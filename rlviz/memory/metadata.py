"""A dictionary's bookkeeping: which entry is in which row, how it has been used, and which goes next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

COLUMNS = ("ids", "tags", "created", "written", "used", "hits")
STATE = (*COLUMNS, "rows", "counters", "turnover")
WRITES = ("append", "rewrite", "eviction")
NO_TAG = np.iinfo(np.int64).min


class Written(NamedTuple):
    row: int
    id: int
    kind: str
    """One of the `WRITES`."""


class EntryMetadata:
    """Every column has a row for each slot: row `action * capacity + slot`. An empty row has id −1.

    It keeps timestamps and not ages, so time passes at no cost. `now` must never run backwards.
    """

    def __init__(self, actions: int, capacity: int) -> None:
        self.actions, self.capacity = actions, capacity
        self.ids = np.full(actions * capacity, -1)
        self.tags = np.zeros(len(self.ids), np.int64)
        self.created = np.zeros(len(self.ids), np.int64)
        self.written = np.zeros(len(self.ids), np.int64)
        self.used = np.zeros(len(self.ids), np.int64)
        self.hits = np.zeros(len(self.ids), np.int64)
        self.turnover = np.zeros((actions, len(WRITES)), np.int64)
        """How many writes of each kind each action has had."""
        self.next_id = 0
        self.now = 0
        self._reindex()

    def rows(self) -> np.ndarray:
        """The filled rows, in order."""
        return np.flatnonzero(self.ids >= 0)

    def sizes(self) -> list[int]:
        return [self.capacity - len(empty) for empty in self._empty]

    def find(self, tags: Sequence[int]) -> np.ndarray:
        """For each tag and each action, the row that holds it, or −1."""
        return np.array([[rows.get(tag, -1) for tag in tags] for rows in self._by_tag], np.int64).T

    def place(self, action: int, tag: int) -> Written:
        row = self._by_tag[action].get(tag)
        kind = "rewrite"
        if row is None:
            row, kind = self._vacate(action)
            self.ids[row], self.tags[row], self.hits[row] = self.next_id, tag, 0
            self.created[row] = self.used[row] = self.now
            self.next_id += 1
            if tag != NO_TAG:
                self._by_tag[action][tag] = row
        self.written[row] = self.now
        self.turnover[action, WRITES.index(kind)] += 1
        return Written(row, self.ids.item(row), kind)

    def touch(self, rows: np.ndarray) -> None:
        """Count these rows as used. They may repeat, and −1 is passed over."""
        rows = rows[rows >= 0]
        self.used[rows] = self.now
        np.add.at(self.hits, rows, 1)

    def remove(self, rows: np.ndarray) -> None:
        self.ids[rows] = -1
        self._reindex()

    def state(self) -> dict[str, np.ndarray]:
        rows = self.rows()
        columns = {name: getattr(self, name)[rows] for name in COLUMNS}
        counters = np.array([self.next_id, self.now, self.actions, self.capacity])
        return columns | {"rows": rows, "counters": counters, "turnover": self.turnover.copy()}

    def load(self, state: dict[str, np.ndarray]) -> None:
        self.ids.fill(-1)
        for name in COLUMNS:
            getattr(self, name)[state["rows"]] = state[name]
        self.next_id, self.now = state["counters"][:2].tolist()
        self.turnover[:] = state["turnover"]
        self._reindex()

    def _vacate(self, action: int) -> tuple[int, str]:
        if len(empty := self._empty[action]):
            self._empty[action] = empty[1:]
            return action * self.capacity + int(empty[0]), "append"
        row = self._least_recently_used(action)
        self._by_tag[action].pop(int(self.tags[row]), None)
        return row, "eviction"

    def _least_recently_used(self, action: int) -> int:
        """Ties go to the lowest id. One scan lines up many victims, of which any used since is passed over."""
        line = self._next_to_go[action]
        while line:
            row, used = line.pop()
            if self.used[row] == used:
                return row
        rows: np.ndarray = np.arange(action * self.capacity, (action + 1) * self.capacity)
        used = self.used[rows]
        share = self.capacity // 64
        rows = rows[used <= np.partition(used, share)[share]]
        rows = rows[np.lexsort((self.ids[rows], self.used[rows]))]
        # A row used at this very moment could be touched again without its timestamp showing it, and a row that
        # is touched later this moment could tie with it. Any older row stays ahead of both.
        waiting = rows[1:][self.used[rows[1:]] < self.now][::-1]
        line.extend(zip(waiting.tolist(), self.used[waiting].tolist(), strict=True))
        return int(rows[0])

    def _reindex(self) -> None:
        """Derive the rest from the columns. A new entry takes its action's lowest empty row."""
        self._empty = [np.flatnonzero(ids < 0).astype(np.int32) for ids in self.ids.reshape(self.actions, -1)]
        self._next_to_go: list[list[tuple[int, int]]] = [[] for _ in range(self.actions)]
        self._by_tag: list[dict[int, int]] = [{} for _ in range(self.actions)]
        tagged = np.flatnonzero((self.ids >= 0) & (self.tags != NO_TAG))
        for row, tag in zip(tagged.tolist(), self.tags[tagged].tolist(), strict=True):
            self._by_tag[row // self.capacity][tag] = row
