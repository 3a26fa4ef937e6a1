"""The search on a GPU: every action at once, in plain torch operations.

A matrix product gives a lower bound on each distance, and the keys with the lowest bounds are measured
exactly. The answer stands if every other bound is beyond the k-th distance. Otherwise the query is asked
again with a longer shortlist, which tight clusters far from the origin and many equal keys need.
"""

import numpy as np
import torch
from torch import Tensor, inf

from rlviz.memory.search.products import find_extents, product_error

GROUP = 32  # bounds that compete as one, by their minimum, in the first round of selection
BUDGET = 1 << 27  # elements in the largest temporary tensor, unless one query alone needs more
HUGE = 1e37  # squared norms past this could overflow the product, and get no bound


class BatchedSearch:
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
        both = torch.from_numpy(np.stack([rows, self._host_ids.take(rows)]))
        at, ids = both.to(self._ids.device, non_blocking=True)
        self._ids.view(-1)[at] = ids
        self._norms.view(-1)[at] = _norms(self._keys.flatten(0, 1)[at], ids)

    def nearest(self, queries: Tensor, k: int, actions: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        queries = queries.detach()
        if actions is None:
            return self._search(queries, k, slice(None), 2 * k + 8)
        rows, distances = self._missing(len(queries), 1, k)
        for action in np.unique(actions).tolist():
            asking = torch.from_numpy(np.flatnonzero(actions == action)).to(queries.device, non_blocking=True)
            rows[asking], distances[asking] = self._search(
                queries[asking], k, slice(action, action + 1), 2 * k + 8
            )
        return rows, distances

    def _extend(self, extent: int) -> None:
        extent = min(extent + -extent % GROUP, self._ids.shape[1])
        if extent > self._extent:
            new = np.s_[:, self._extent : extent]
            self._ids[new] = torch.from_numpy(self._host_ids[new])
            self._norms[new] = _norms(self._keys[new], self._ids[new])
            self._extent = extent

    def _missing(self, *shape: int) -> tuple[Tensor, Tensor]:
        return self._ids.new_full(shape, -1), self._keys.new_full(shape, inf)

    def _search(self, queries: Tensor, k: int, actions: slice, shortlist: int) -> tuple[Tensor, Tensor]:
        columns, shortlist = len(self._ids[actions]), min(shortlist, self._extent)
        if not len(queries) or not shortlist:
            return self._missing(len(queries), columns, k)
        step = max(1, BUDGET // (columns * max(self._extent, 4 * shortlist * queries.shape[1])))
        if len(queries) > step:
            parts = [self._search(part, k, actions, shortlist) for part in queries.split(step)]
            return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])
        slots, beyond = self._shortlist(queries, actions, shortlist)
        rows, distances = self._rank(queries, (slots + self._first_rows[actions]).transpose(0, 1), k)
        if shortlist < self._extent:
            sure = ((distances[..., -1] < beyond) | (beyond == inf)).all(dim=1)
            again = (~sure).nonzero()[:, 0]  # the one wait for the device
            if len(again):
                rows[again], distances[again] = self._search(queries[again], k, actions, 8 * shortlist)
        return rows, distances

    def _shortlist(self, queries: Tensor, actions: slice, count: int) -> tuple[Tensor, Tensor]:
        """The slots [actions, batch, count] with the lowest bounds, and a bound [batch, actions] on the rest."""
        keys, norms = self._keys[actions, : self._extent], self._norms[actions, None, : self._extent]
        shrink = 1 - product_error(keys)
        products = torch.bmm(queries.expand(len(keys), -1, -1), keys.mT)
        bounds = torch.add(shrink / 2 * norms, products, alpha=-1, out=products).nan_to_num_(inf, inf, -inf)
        lowest, slots = _lowest(bounds, count)
        own = queries.square().sum(dim=1)
        beyond = 2 * lowest.amax(dim=-1) + shrink * own - 1e-36
        return slots, beyond.where(own < HUGE, -inf).T

    def _rank(self, queries: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The k nearest of the given rows [batch, actions, count], by exact distance and then by id."""
        ids, by_id = self._ids.take(rows).sort()
        rows = rows.gather(-1, by_id)
        differences = self._keys.flatten(0, 1)[rows] - queries.double()[:, None, None]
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
    members = _lowest(minima, count)[1][..., None] + torch.arange(
        0, groups * GROUP, groups, device=values.device
    )
    rest = torch.arange(groups * GROUP, size, device=values.device).expand(*values.shape[:-1], -1)
    members = torch.cat([members.flatten(-2), rest], dim=-1)
    lowest, at = values.gather(-1, members).topk(count, largest=False, sorted=False)
    return lowest, members.gather(-1, at)
