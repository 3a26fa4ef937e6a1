"""Reading what a page has sent to the browser."""

import base64
import json

import numpy as np
import pandas as pd

PIXELS = """
import gymnasium as gym, numpy as np

class Pixels(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8), gym.spaces.Discrete(2)
    metadata = {"action_names": ("<b>hold</b>", "go")}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(256, size=(8, 8, 3), dtype=np.uint8), {}

    def step(self, action):
        return self.reset()[0], float(action), True, False, {}
"""


def unpacked(array):
    values = np.frombuffer(base64.b64decode(array["bdata"]), array["dtype"])
    return values.reshape([int(side) for side in array["shape"].split(",")]) if "shape" in array else values


def traces(chart, meta):
    return [trace for trace in chart["figure"]["data"] if trace.get("meta") == meta]


def listed(app, key):
    """A table's cells, with the ids of its rows as the index."""
    sent = [json.loads(one.proto.json) for one in app.get("bidi_component")]
    [data] = [one for one in sent if one.get("key") == key]
    return pd.DataFrame({column["name"]: column["cells"] for column in data["columns"]}, data["ids"])


def named(widgets, label):
    [widget] = [one for one in widgets if one.label == label]
    return widget
