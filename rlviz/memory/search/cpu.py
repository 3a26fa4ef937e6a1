"""The search on the CPU: a tree where the keys have structure, and a matrix product where they have none."""

import numpy as np
import torch
from torch import Tensor

from rlviz.memory.search import kernels
from rlviz.memory.search.products import find_extents, product_error
from rlviz.memory.search.tree import plant, principal_axes

EVERY_ACTION = np.empty(0, np.int64)
CHANGES_PER_KEY = 32  # before the index is built anew, since boxes only ever grow
QUERY_BLOCK, KEY_BLOCK = 128, 4096  # a block of products stays in the cache


class CpuSearch:
    def __init__(self, keys: Tensor, ids: np.ndarray) -> None:
        self._actions, self._capacity, self._key_size = keys.shape
        self._keys = keys.numpy().reshape(-1, self._key_size)
        self._ids = ids.reshape(-1)
        self._tree: kernels.Tree | None = None
        self._norms = np.empty(0)  # squared, by row; kept only when there is no tree
        self.reset()

    def reset(self) -> None:
        self._extents = find_extents(self._ids.reshape(self._actions, -1))
        self._changes_left = 0  # at 0 the next query builds the index

    def changed(self, rows: np.ndarray) -> None:
        rows = np.ascontiguousarray(rows, np.int64).ravel()
        kernels.extend(self._extents, rows, self._capacity)
        self._changes_left -= len(rows)
        if self._changes_left <= 0:
            return
        if self._tree is None:
            self._measure(rows)
        elif not kernels.place(self._tree, self._keys, self._ids, rows):
            self._changes_left = 0

    def nearest(self, queries: Tensor, k: int, actions: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        if self._changes_left <= 0:
            self._build()
        points = np.ascontiguousarray(queries.numpy(force=True))
        shape = len(points), self._actions if actions is None else 1, k
        rows, distances = np.empty(shape, np.int64), np.empty(shape, np.float32)
        if self._tree is None:
            self._scan(points, actions, rows, distances)
        else:
            actions = EVERY_ACTION if actions is None else np.ascontiguousarray(actions, np.int64)
            kernels.search_tree(self._tree, self._keys, self._ids, points, actions, rows, distances)
        return torch.from_numpy(rows), torch.from_numpy(distances)

    def _build(self) -> None:
        starts = range(0, len(self._ids), self._capacity)
        filled = [
            s + np.flatnonzero(self._ids[s : s + n] >= 0) for s, n in zip(starts, self._extents, strict=True)
        ]
        rows = np.concatenate(filled)
        if frame := principal_axes(self._keys, rows):
            self._tree = plant(self._keys, self._ids, filled, *frame)
        else:
            self._tree, self._norms = None, np.zeros(len(self._ids))
            self._measure(rows)
        self._changes_left = CHANGES_PER_KEY * (len(rows) + kernels.LEAF)

    def _measure(self, rows: np.ndarray) -> None:
        for start in range(0, len(rows), KEY_BLOCK):
            block = rows[start : start + KEY_BLOCK]
            keys = self._keys[block]
            self._norms[block] = np.einsum("ij,ij->i", keys, keys, dtype=np.float64)

    def _scan(
        self, queries: np.ndarray, actions: np.ndarray | None, rows: np.ndarray, distances: np.ndarray
    ) -> None:
        for action in range(self._actions):
            asking = np.arange(len(queries)) if actions is None else np.flatnonzero(actions == action)
            for start in range(0, len(asking), QUERY_BLOCK):
                block = asking[start : start + QUERY_BLOCK]
                at = block, action if actions is None else 0
                rows[at], distances[at] = self._scan_action(queries[block], action, rows.shape[-1])

    def _scan_action(self, queries: np.ndarray, action: int, k: int) -> tuple[np.ndarray, np.ndarray]:
        rows, distances = np.full((len(queries), k), -1), np.full((len(queries), k), np.inf, np.float32)
        keys, first = torch.from_numpy(self._keys), action * self._capacity
        shrink, end = 1 - product_error(keys), first + self._extents[action]
        for start in range(first, end, KEY_BLOCK):
            block = slice(start, min(start + KEY_BLOCK, end))
            products = (torch.from_numpy(queries) @ keys[block].T).numpy()
            kernels.search_products(
                products, self._norms[block], shrink, start, self._keys, self._ids, queries, rows, distances
            )
        return rows, distances
