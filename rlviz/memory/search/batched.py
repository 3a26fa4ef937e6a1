"""The search on a GPU: every action at once, in plain torch operations.

A matrix product gives a lower bound on each distance, and the keys with the lowest bounds are measured
exactly. The answer stands if every other bound is beyond the k-th distance. Otherwise the query is asked
again with a longer shortlist, which tight clusters far from the origin and many equal keys need.
"""

import numpy as np
import torch
from torch import Tensor, inf

from rlviz.memory.search.products import UNDERFLOW, find_extents, product_error

GROUP = 32  # bounds that compete as one, by their minimum, in the first round of selection
BUDGET = 1 << 27  # elements in the largest temporary tensor, unless one query alone needs more
HUGE = 1e37  # squared norms past this could overflow the product, and get no bound


class BatchedSearch:
    """A `Search` on any device, with no index: it keeps only each key's id and norm."""

    def __init__(self, keys: Tensor, ids: np.ndarray) -> None:
        self._keys, self._host_ids = keys, ids
        self._ids = torch.empty(ids.shape, dtype=torch.int64, device=keys.device)
        self._norms = keys.new_empty(ids.shape)  # squared; inf in empty slots
        self._first_rows = torch.arange(len(ids), device=keys.device)[:, None, None] * ids.shape[1]
        self.reset()

    def reset(self) -> None:
        self._extent = 0  # the slots below it are searched, and mirrored in _ids and _norms
        self._extend(int(find_extents(self._host_ids).max()))

    def changed(self, rows: np.ndarray) -> None:
        self._extend(int((rows % self._ids.shape[1]).max(initial=-1)) + 1)
        at, ids = self._send(np.stack([rows, self._host_ids.take(rows)]))
        self._ids.view(-1)[at] = ids
        self._norms.view(-1)[at] = _norms(self._keys.flatten(0, 1)[at], ids)

    def nearest(self, queries: Tensor, k: int, actions: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        queries, count = queries.detach(), len(self._keys)
        if actions is None:
            rows, distances = self._search(queries.expand(count, -1, -1), k, 2 * k + 8)
            return rows.transpose(0, 1).contiguous(), distances.transpose(0, 1).contiguous()
        # Each action gets a queue of its own queries. The first query pads the shorter queues.
        batch = np.arange(len(actions))
        turns = (actions[:, None] == np.arange(count)).cumsum(axis=0)[batch, actions] - 1
        queues = np.zeros((count, turns.max(initial=-1) + 1), np.int64)
        queues[actions, turns] = batch
        rows, distances = self._search(queries[self._send(queues)], k, 2 * k + 8)
        at = self._send(actions * queues.shape[1] + turns)
        return rows.flatten(0, 1)[at, None], distances.flatten(0, 1)[at, None]

    def _send(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._keys.device, non_blocking=True)

    def _extend(self, extent: int) -> None:
        extent = min(extent + -extent % GROUP, self._ids.shape[1])
        if extent > self._extent:
            new = np.s_[:, self._extent : extent]
            self._ids[new] = torch.from_numpy(self._host_ids[new])
            self._norms[new] = _norms(self._keys[new], self._ids[new])
            self._extent = extent

    def _search(self, queries: Tensor, k: int, shortlist: int) -> tuple[Tensor, Tensor]:
        """Rows and distances [actions, batch, k] for queries [actions, batch, key_size]."""
        (actions, batch, key_size), shortlist = queries.shape, min(shortlist, self._extent)
        if not batch or not shortlist:
            return self._ids.new_full((actions, batch, k), -1), queries.new_full((actions, batch, k), inf)
        step = max(1, BUDGET // (actions * max(self._extent, 4 * shortlist * key_size)))
        if batch > step:
            parts = [self._search(part, k, shortlist) for part in queries.split(step, dim=1)]
            return torch.cat([part[0] for part in parts], dim=1), torch.cat([part[1] for part in parts], dim=1)
        slots, beyond = self._shortlist(queries, shortlist)
        rows, distances = self._rank(queries, slots + self._first_rows, k)
        if shortlist < self._extent:
            sure = (distances[..., -1] < beyond) | (beyond == inf)
            again = np.flatnonzero(~sure.cpu().numpy().all(axis=0))  # the one wait for the device
            if len(again):
                rows[:, again], distances[:, again] = self._search(queries[:, again], k, 8 * shortlist)
        return rows, distances

    def _shortlist(self, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The `count` slots with the lowest bounds, and a bound on the distances of the rest."""
        keys, norms = self._keys[:, : self._extent], self._norms[:, None, : self._extent]
        shrink, products = 1 - product_error(keys), torch.bmm(queries, keys.mT)
        bounds = torch.add(shrink * norms, products, alpha=-2, out=products).nan_to_num_(inf, inf, -inf)
        lowest, slots = _lowest(bounds, count)
        own = queries.square().sum(dim=-1)
        return slots, (lowest.amax(dim=-1) + shrink * own - UNDERFLOW).where(own < HUGE, -inf)

    def _rank(self, queries: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The k nearest of the given rows [actions, batch, count], by exact distance and then by id."""
        ids, by_id = self._ids.take(rows).sort()
        rows = rows.gather(-1, by_id)
        differences = self._keys.flatten(0, 1)[rows] - queries.double()[:, :, None]
        distances = differences.square_().sum(dim=-1).float().nan_to_num_(inf, inf).masked_fill_(ids < 0, inf)
        distances, order = distances.sort(stable=True)
        rows = rows.gather(-1, order).masked_fill_(distances == inf, -1)
        fit = 0, k - rows.shape[-1]  # cuts or pads
        return torch.constant_pad_nd(rows, fit, -1), torch.constant_pad_nd(distances, fit, inf)


def _norms(keys: Tensor, ids: Tensor) -> Tensor:
    return torch.linalg.vector_norm(keys, dim=-1).square_().clamp_(max=HUGE).masked_fill_(ids < 0, inf)


def _lowest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` of the lowest, unsorted. They all lie in the `count` groups with the lowest minima."""
    size = values.shape[-1]
    if size < 4 * GROUP * count:
        return values.topk(count, largest=False, sorted=False)
    groups = size // GROUP
    minima = values[..., : groups * GROUP].unflatten(-1, (GROUP, groups)).amin(dim=-2)
    members = _lowest(minima, count)[1][..., None] + torch.arange(0, groups * GROUP, groups, device=values.device)
    rest = torch.arange(groups * GROUP, size, device=values.device).expand(*values.shape[:-1], -1)
    members = torch.cat([members.flatten(-2), rest], dim=-1)
    lowest, at = values.gather(-1, members).topk(count, largest=False, sorted=False)
    return lowest, members.gather(-1, at)
