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


class Pooled(Market):
    """Keeps its running mean in a dict."""

    def __init__(self, split="train"):
        super().__init__(split)
        self.stats = {"n": 0, "mean": 0.0}

    def seen(self):
        price, self.stats["n"] = float(super().seen()[0]), self.stats["n"] + 1
        self.stats["mean"] += (price - self.stats["mean"]) / self.stats["n"]
        return np.float32([price - self.stats["mean"]])


class Weekly(Market):
    """Draws a new stretch of its table at every fifth reset."""

    def __init__(self, split="train"):
        self.table, self.prices, self.resets, self.fee, self.fails_at = PRICES[split], None, 0, 0.1, None

    def first_row(self):
        if self.resets % 5 == 0:
            self.prices = self.table[self.resets % 7 :][:12]
        self.resets += 1
        return 0


class Walking(Market):
    """Walks on through its table from one episode to the next, and keeps a running mean."""

    def __init__(self, split="train"):
        super().__init__(split)
        self.row, self.usual = 0, 0.0

    def first_row(self):
        return self.row % (len(self.prices) - HOURS + 1) % 16

    def step(self, action):
        self.row, self.usual = self.row + 1, 0.9 * self.usual + 0.1
        return super().step(action)


class Unseeded(Market):
    def first_row(self):
        return int(np.random.default_rng().integers(12))

    def seen(self):
        return super().seen() + np.random.default_rng().normal(0, 0.01, 1).astype(np.float32)


class Overwritten(Market):
    """Keeps its table in the class, so each new instance replaces that of the others."""

    def __init__(self, split="train"):
        Overwritten.prices, self.fee, self.fails_at = PRICES[split][:20], 0.1, None


class UnseededAndOverwritten(Unseeded, Overwritten):
    pass


def normalized(split="train"):
    return gym.wrappers.NormalizeObservation(Market(split))


def thrifty(observation):
    return int(observation[0] < 1.4)


def always(observation):
    return 1


def market(name="Market"):
    return f"{__file__}:{name}"
