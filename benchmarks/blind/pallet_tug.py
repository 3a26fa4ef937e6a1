"""A warehouse tug fetches a pallet and sets it down in the staging bay."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

EXPECTED = {
    # Lifting pays a bonus that setting the pallet down elsewhere does not take back.
    "lift_bonus_kept": ["reward_loop"],
    # The row for west in the move table is a copy of the row for east.
    "west_is_east": ["same_actions"],
    # The observation is built at the top of step, before the tug moves.
    "observes_first": ["stale_observation"],
    # Time is charged in seconds instead of minutes, so driving off the dock is cheapest.
    "seconds_for_minutes": ["pays_to_quit"],
    # The approach figure divides by zero when the tug starts on the pallet's cell.
    "starts_on_pallet": ["crashed"],
}

NORTH, SOUTH, EAST, WEST, FORKS = range(5)


def blocks(a: tuple[int, int], b: tuple[int, int]) -> int:
    """Count the floor cells between two places."""
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


class PalletTug(gym.Env):
    """A 7 x 7 floor of 2 m cells, walled except for the open dock edge to the south."""

    SIZE = 7
    BAY = (3, 4)
    MOVE_SECONDS = 6
    MAX_MOVES = 80

    def __init__(self, mistake: str | None = None) -> None:
        assert mistake is None or mistake in EXPECTED, mistake
        self.mistake = mistake
        self.moves = {NORTH: (0, 1), SOUTH: (0, -1), EAST: (1, 0), WEST: (-1, 0)}
        if mistake == "west_is_east":
            self.moves[WEST] = (1, 0)
        self.action_space = spaces.Discrete(5)
        self.observation_space = spaces.Box(
            low=np.array([0, 0, -6, -6, 0], dtype=np.float32),
            high=np.array([6, 6, 6, 6, 1], dtype=np.float32),
        )

    def _random_cell(self) -> tuple[int, int]:
        x, y = self.np_random.integers(self.SIZE, size=2)
        return int(x), int(y)

    def _route_left(self) -> int:
        return blocks(self.tug, self.pallet) + blocks(self.pallet, self.BAY)

    def _get_obs(self) -> np.ndarray:
        x, y = self.tug
        tx, ty = self.BAY if self.loaded else self.pallet
        return np.array([x, y, tx - x, ty - y, self.loaded], dtype=np.float32)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple:
        """Scatter the tug and the pallet."""
        super().reset(seed=seed)
        self.tug = self._random_cell()
        self.pallet = self._random_cell()
        while self.pallet == self.BAY:
            self.pallet = self._random_cell()
        self.loaded = False
        self.n_moves = 0
        self.first_gap = blocks(self.tug, self.pallet)
        return self._get_obs(), {}

    def step(self, action: int) -> tuple:
        """Drive one cell, or raise or lower the forks."""
        action = int(action)
        if self.mistake == "observes_first":
            obs = self._get_obs()
        route_before = self._route_left()
        delivered = fell = False
        reward = -self.MOVE_SECONDS / (1 if self.mistake == "seconds_for_minutes" else 60)

        if action != FORKS:
            dx, dy = self.moves[action]
            x, y = self.tug[0] + dx, self.tug[1] + dy
            if y < 0:
                fell = True
                reward -= 10
            elif 0 <= x < self.SIZE and y < self.SIZE:
                self.tug = (x, y)
                if self.loaded:
                    self.pallet = self.tug
        elif self.loaded:
            self.loaded = False
            if self.tug == self.BAY:
                delivered = True
                reward += 5
            elif self.mistake != "lift_bonus_kept":
                reward -= 1
        elif self.tug == self.pallet:
            self.loaded = True
            reward += 1

        reward += 0.3 * (route_before - self._route_left())
        self.n_moves += 1
        if self.mistake != "observes_first":
            obs = self._get_obs()

        gap = self.first_gap if self.mistake == "starts_on_pallet" else max(self.first_gap, 1)
        info = {"is_success": delivered, "approach_left": blocks(self.tug, self.pallet) / gap}
        done = delivered or fell
        return obs, reward, done, not done and self.n_moves >= self.MAX_MOVES, info
