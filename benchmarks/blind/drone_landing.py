"""Land a quadcopter on a pad in a crosswind, seen from the side."""

import math

import gymnasium
import numpy as np

EXPECTED = {
    # A bonus for each step in the air makes hovering worth more than landing.
    "airborne_bonus": ["pays_to_linger"],
    # Any ground contact earns the landing bonus, so dropping at once pays best.
    "any_touchdown_pays": ["pays_to_quit"],
    # The wind overwrites the sideways command (= for +=).
    "wind_overwrites_command": ["dead_action"],
    # The slot for vertical speed is filled with the sideways speed again.
    "vx_twice": ["duplicate_feature"],
    # Running out of time is returned as terminated.
    "timeout_is_done": ["limit_as_ending"],
}

DT = 0.2  # s
LAG = 0.4  # s, response of the velocity controller
V_MAX = 2.0  # m/s
FENCE = 10.0  # m either side of the pad
CEILING = 8.0  # m
PAD_RADIUS = 1.0  # m
SAFE_SINK = 1.2  # m/s
MAX_STEPS = 120


class DroneLandingEnv(gymnasium.Env):
    """Actions are sideways and vertical velocity setpoints, as shares of V_MAX."""

    def __init__(self, mistake: str | None = None) -> None:
        super().__init__()
        if mistake not in (None, *EXPECTED):
            raise ValueError(mistake)
        self.mistake = mistake
        # offset, height, vx, vz, wind drift
        low = np.array([-FENCE, 0, -3, -3, -0.5], np.float32)
        high = np.array([FENCE, CEILING, 3, 3, 0.5], np.float32)
        self.observation_space = gymnasium.spaces.Box(low, high)
        self.action_space = gymnasium.spaces.Box(-1, 1, shape=(2,))

    def sensors(self) -> np.ndarray:
        """Return the state estimate."""
        vz = self.vx if self.mistake == "vx_twice" else self.vz
        return np.array([self.x, self.z, self.vx, vz, self.wind], np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        """Begin in a hover to one side of the pad."""
        super().reset(seed=seed)
        self.x = float(self.np_random.choice([-1, 1]) * self.np_random.uniform(3, 7))
        self.z = self.np_random.uniform(2, 3.5)
        self.wind = self.np_random.uniform(-0.5, 0.5)
        self.vx = self.vz = 0.0
        self.k = 0
        return self.sensors(), {}

    def step(self, action: np.ndarray) -> tuple:
        """Fly for DT seconds."""
        vx_set, vz_set = (V_MAX * np.clip(action, -1, 1)).tolist()
        if self.mistake == "wind_overwrites_command":
            vx_set = self.wind
        else:
            vx_set += self.wind
        self.vx += (vx_set - self.vx) * DT / LAG
        self.vz += (vz_set - self.vz) * DT / LAG
        self.x = min(max(self.x + self.vx * DT, -FENCE), FENCE)
        self.z = min(max(self.z + self.vz * DT, 0.0), CEILING)
        self.k += 1

        down = self.z == 0.0
        landed = down and abs(self.x) <= PAD_RADIUS and -self.vz <= SAFE_SINK
        reward = -0.02 - 0.1 * math.hypot(self.x, self.z)
        if down:
            reward += 10.0 if landed or self.mistake == "any_touchdown_pays" else -15.0
        elif self.mistake == "airborne_bonus":
            reward += 0.5

        timeout = self.k >= MAX_STEPS and not down
        info = {"is_success": landed}
        if self.mistake == "timeout_is_done":
            return self.sensors(), reward, down or timeout, False, info
        return self.sensors(), reward, down, timeout, info
