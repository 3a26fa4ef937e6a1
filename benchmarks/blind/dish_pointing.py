"""Slew a ground station dish onto a satellite."""

import gymnasium as gym
import numpy as np

EXPECTED = {
    # The carrier bonus is paid on every entry into the beam, not only the first.
    "bonus_each_entry": ["reward_loop", "pays_to_linger"],
    # Signal strength is paid every step, so sitting just outside lock beats locking.
    "signal_paid_per_step": ["pays_to_linger"],
    # Both drives read the azimuth command.
    "azimuth_drives_both": ["dead_action", "duplicate_feature"],
    # The clock is not restarted, so later episodes time out early.
    "clock_runs_on": ["incomplete_reset"],
    # The drive energy is added to the reward.
    "energy_added": ["cost_is_rewarded"],
}


class DishPointingEnv(gym.Env):
    """Command azimuth and elevation rates until the pointing error is small enough to lock.

    Observed: both errors in tens of degrees, both rates as shares of the maximum, and
    whether the carrier has been heard yet.
    """

    max_rate = 2.0  # deg/s
    dt = 0.5  # s
    travel = 30.0  # deg either side of the satellite
    beam = 5.0  # deg, carrier audible
    lock = 1.5  # deg
    timeout = 50.0  # s

    def __init__(self, mistake: str | None = None) -> None:
        if mistake is not None and mistake not in EXPECTED:
            raise ValueError("unknown mistake " + mistake)
        self.mistake = mistake
        self.action_space = gym.spaces.Box(low=-1.0, high=1.0, shape=(2,), dtype=np.float32)
        self.observation_space = gym.spaces.Box(low=np.float32([-3, -3, -1, -1, 0]), high=np.float32([3, 3, 1, 1, 1]))
        self.t = 0.0

    def telemetry(self) -> np.ndarray:
        """Pack the observation."""
        return np.r_[self.err / 10, self.rate / self.max_rate, self.heard].astype(np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        """Park the dish 8 to 16 degrees off target."""
        super().reset(seed=seed)
        bearing = self.np_random.uniform(0, 2 * np.pi)
        self.err = self.np_random.uniform(8, 16) * np.array([np.cos(bearing), np.sin(bearing)])
        self.rate = np.zeros(2)
        self.heard = False
        if self.mistake != "clock_runs_on":
            self.t = 0.0
        return self.telemetry(), {}

    def step(self, action: np.ndarray) -> tuple:
        """Run the drives for half a second."""
        u = np.clip(np.asarray(action, dtype=float), -1, 1)
        if self.mistake == "azimuth_drives_both":
            u = np.array([u[0], u[0]])
        was = float(np.hypot(*self.err))
        self.rate += 0.7 * (u * self.max_rate - self.rate)
        self.err = np.clip(self.err + self.rate * self.dt, -self.travel, self.travel)
        now = float(np.hypot(*self.err))
        self.t += self.dt

        energy_cost = 0.04 * float(u @ u)
        r = 0.3 * (was - now) - 0.1
        r += energy_cost if self.mistake == "energy_added" else -energy_cost
        if now < self.beam <= was:
            if not self.heard or self.mistake == "bonus_each_entry":
                r += 2.0
            self.heard = True
        if self.mistake == "signal_paid_per_step":
            r += float(np.exp(-((now / self.beam) ** 2)))
        locked = now < self.lock
        if locked:
            r += 10.0

        info = {"is_success": locked, "error_deg": now, "energy_cost": energy_cost}
        return self.telemetry(), r, locked, self.t >= self.timeout and not locked, info
