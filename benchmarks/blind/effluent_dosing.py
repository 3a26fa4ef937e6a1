"""Neutralise a batch of plant effluent so that it can be discharged."""

import math

import numpy as np
from gymnasium import Env, spaces

EXPECTED = {
    # Each step near the permit band earns a bonus, and entering the band ends the batch.
    "nearly_there_bonus": ["pays_to_linger"],
    # Moving towards pH 7 is paid, but moving away again is free.
    "one_way_progress": ["reward_loop", "pays_to_linger"],
    # The reagent meter reported in info is not zeroed between batches.
    "meter_not_zeroed": ["incomplete_reset"],
    # The score is worked out but never assigned to the reward.
    "score_dropped": ["no_reward"],
    # A few batches in the log have no buffer figure, and the gap is not filled.
    "missing_lab_value": ["crashed"],
}

DOSES_MOL = [-4.0, -0.5, 0.0, 0.5, 4.0]  # acid is negative, caustic positive
TYPICAL_BUFFER = 5.0  # mol per pH unit, near neutral
BAND = 0.15  # pH either side of 7
MAX_DOSES = 60


def batch_log() -> list[dict]:
    """Return 200 past batches as the lab recorded them."""
    rng = np.random.RandomState(11)
    rows = [
        {"ph": 7 + rng.choice([-1, 1]) * rng.uniform(1.8, 3.5), "buffer": rng.uniform(3.5, 6.5)} for _ in range(200)
    ]
    for i in rng.choice(200, 4, replace=False):
        rows[i]["buffer"] = None
    return rows


class EffluentDosingEnv(Env):
    """Choose a dose each minute until the tank is within the permit band."""

    def __init__(self, mistake: str | None = None) -> None:
        assert mistake in [None, *EXPECTED]
        self.mistake = mistake
        self.batches = batch_log()
        self.action_space = spaces.Discrete(len(DOSES_MOL))
        self.observation_space = spaces.Box(np.float32([-5, 0.5]), np.float32([5, 1.5]))
        self.reagent_mol = 0.0

    def reading(self) -> np.ndarray:
        """Return pH less 7 and the buffer strength relative to a typical batch."""
        return np.array([self.ph - 7, self.buffer / TYPICAL_BUFFER], dtype="float32")

    def score(self, before: float, after: float, dose: float) -> float:
        """Rate a dose from the pH error before and after it."""
        progress = before - after
        if self.mistake == "one_way_progress":
            progress = max(progress, 0.0)
        points = 2 * progress - 0.05 - 0.01 * abs(dose)
        if after <= BAND:
            points += 5
        elif after < 1.0 and self.mistake == "nearly_there_bonus":
            points += 0.5
        return points

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple:
        """Fill the tank with a batch from the log."""
        super().reset(seed=seed)
        batch = self.batches[self.np_random.integers(len(self.batches))]
        self.ph = float(batch["ph"])
        self.buffer = batch["buffer"]
        if self.buffer is None and self.mistake != "missing_lab_value":
            self.buffer = TYPICAL_BUFFER
        if self.mistake != "meter_not_zeroed":
            self.reagent_mol = 0.0
        self.minute = 0
        return self.reading(), {}

    def step(self, action: int) -> tuple:
        """Add a dose and stir."""
        dose = DOSES_MOL[int(action)]
        before = abs(self.ph - 7)
        pumped = dose * self.np_random.uniform(0.95, 1.05)
        # the titration curve flattens away from neutral
        excess = math.sinh((self.ph - 7) / 2) + pumped / (2 * self.buffer)
        self.ph = min(12.0, max(2.0, 7 + 2 * math.asinh(excess)))
        after = abs(self.ph - 7)
        self.reagent_mol += abs(dose)
        self.minute += 1

        reward = 0.0
        if self.mistake == "score_dropped":
            self.score(before, after, dose)
        else:
            reward += self.score(before, after, dose)

        in_band = after <= BAND
        info = {"is_success": in_band, "reagent_mol": self.reagent_mol}
        return self.reading(), reward, in_band, self.minute >= MAX_DOSES and not in_band, info
