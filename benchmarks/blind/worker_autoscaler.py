"""Scale a pool of queue workers to follow the traffic."""

from __future__ import annotations

import gymnasium as gym
import numpy as np

EXPECTED = {
    # The metrics are scraped before the scaling decision is applied.
    "scrape_before_scaling": ["stale_observation"],
    # The reward is taken from the fixed pool that is simulated for comparison.
    "baseline_billed": ["reward_ignores_actions"],
    # The lateness penalty is added, so always removing workers wins.
    "penalty_sign": ["constant_policy", "cost_is_rewarded"],
    # The forecast is read at the current minute and so repeats the traffic figure.
    "forecast_is_now": ["duplicate_feature"],
    # The backlog, which drives the lateness penalty, is missing from the metrics.
    "backlog_not_exported": ["hidden_state"],
}

MAX_WORKERS = 10
BASELINE_WORKERS = 6
JOBS_PER_WORKER_MIN = 60.0
QUEUE_LIMIT = 3000.0
WORKER_USD_MIN = 0.05
LATE_USD_JOB_MIN = 0.0006
EPISODE_MIN = 120
LOOKAHEAD_MIN = 5


def _serve(backlog: float, arrivals: float, workers: int) -> tuple[float, float, float]:
    """Return the new backlog, the compute cost and the lateness penalty for one minute."""
    backlog = min(max(backlog + arrivals - workers * JOBS_PER_WORKER_MIN, 0.0), QUEUE_LIMIT)
    return backlog, workers * WORKER_USD_MIN, backlog * LATE_USD_JOB_MIN


class WorkerAutoscaler(gym.Env[np.ndarray, int]):
    """Each minute remove a worker (0), hold (1) or add one (2). Rewards are in USD."""

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self, mistake: str | None = None) -> None:
        if mistake is not None and mistake not in EXPECTED:
            raise ValueError(f"no such mistake: {mistake!r}")
        self._mistake = mistake
        self.action_space = gym.spaces.Discrete(3)
        size = 3 if mistake == "backlog_not_exported" else 4
        self.observation_space = gym.spaces.Box(0.0, 1.0, shape=(size,), dtype=np.float32)

    def _scrape(self) -> np.ndarray:
        capacity = MAX_WORKERS * JOBS_PER_WORKER_MIN
        ahead = 0 if self._mistake == "forecast_is_now" else LOOKAHEAD_MIN
        metrics = [
            self._workers / MAX_WORKERS,
            self._traffic[self._minute] / capacity,
            self._traffic[self._minute + ahead] / capacity,
        ]
        if self._mistake != "backlog_not_exported":
            metrics.append(self._backlog / QUEUE_LIMIT)
        return np.asarray(metrics, dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        """Draw two hours of traffic, in jobs a minute."""
        super().reset(seed=seed)
        rng = self.np_random
        minutes = np.arange(EPISODE_MIN + LOOKAHEAD_MIN + 1)
        wave = np.sin(2 * np.pi * (minutes / rng.uniform(60, 110) + rng.random()))
        rate = rng.uniform(240, 320) + rng.uniform(140, 200) * wave
        self._traffic = np.minimum(rng.poisson(rate), 600).astype(float)
        self._workers = int(rng.integers(3, 8))
        self._backlog = self._baseline_backlog = 0.0
        self._minute = 0
        return self._scrape(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Resize the pool and work through a minute of jobs."""
        early = self._scrape()
        self._workers = min(max(self._workers + int(action) - 1, 1), MAX_WORKERS)
        arrivals = float(self._traffic[self._minute])
        self._backlog, compute, late = _serve(self._backlog, arrivals, self._workers)
        self._baseline_backlog, base_compute, base_late = _serve(self._baseline_backlog, arrivals, BASELINE_WORKERS)
        self._minute += 1

        if self._mistake == "baseline_billed":
            reward = -(base_compute + base_late)
        elif self._mistake == "penalty_sign":
            reward = -compute + late
        else:
            reward = -(compute + late)

        obs = early if self._mistake == "scrape_before_scaling" else self._scrape()
        info = {
            "compute_cost": compute,
            "late_penalty": late,
            "baseline_usd": base_compute + base_late,
        }
        return obs, reward, False, self._minute >= EPISODE_MIN, info
