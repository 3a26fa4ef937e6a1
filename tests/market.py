"""A task on a table of prices with a test split, and some ways in which people write such a task."""

import gymnasium as gym
import numpy as np

HOURS = 8
PRICES = {"train": np.linspace(1, 2, 40), "test": np.linspace(5, 6, 24)}


class Market(gym.Env):
    """Buy or wait. Buying pays 1.5 less the price, and costs a fee."""

    observation_space = gym.spaces.Box(-50, 50, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, split="train", fee=0.1, fails_at=None):
        self.prices, self.fee, self.fails_at = PRICES[split].copy(), fee, fails_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.hour = self.first_row(), 0
        return self.seen(), {}

    def first_row(self):
        return int(self.np_random.integers(len(self.prices) - HOURS))

    def seen(self):
        return np.float32([self.prices[self.start + self.hour]])

    def step(self, action):
        if self.hour == self.fails_at:
            raise KeyError("no such day")
        price = float(self.prices[self.start + self.hour])
        self.hour += 1
        info = {"margin": action * (1.5 - price), "fee": action * self.fee, "warmth": 20.0, "alarm": self.hour == 1}
        return self.seen(), info["margin"] - info["fee"], False, self.hour == HOURS, info


class Shuffled(Market):
    """Shuffles its table in place at each reset."""

    def first_row(self):
        self.np_random.shuffle(self.prices)
        return 0

    def __init__(self, split="train"):
        super().__init__(split)
        self.prices = self.prices[:20].copy()


class InTurn(Market):
    """Each reset goes on to the next row, whatever its seed."""

    def __init__(self, split="train"):
        super().__init__(split)
        self.row = 0

    def first_row(self):
        row, self.row = self.row, (self.row + 1) % (len(self.prices) - HOURS)
        return row


class Centred(Market):
    """Subtracts a running mean from the price."""

    def __init__(self, split="train"):
        super().__init__(split)
        self.mean, self.count = 0.0, 0

    def seen(self):
        price, self.count = float(super().seen()[0]), self.count + 1
        self.mean += (price - self.mean) / self.count
        return np.float32([price - self.mean])


class Overwritten(Market):
    """Keeps its table in the class, so each new instance replaces that of the others."""

    def __init__(self, split="train"):
        Overwritten.prices, self.fee, self.fails_at = PRICES[split][:20], 0.1, None


def normalized(split="train"):
    return gym.wrappers.NormalizeObservation(Market(split))


def thrifty(observation):
    return int(observation[0] < 1.4)


def always(observation):
    return 1


def market(name="Market"):
    return f"{__file__}:{name}"
