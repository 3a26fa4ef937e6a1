"""An episodic agent on the DND, whose memory shows on the Memory page: python examples/own_episodic.py"""

import gymnasium as gym
import numpy as np
import torch

import rlviz
from rlviz.memory import DND

GAMMA = 0.98
SCALE = torch.tensor([0.3, 1.0, 15.0, 2.0])
"""An observation's key is the observation, stretched so that the pole counts for more than the cart."""


@torch.no_grad()
def main(steps: int = 10_000, seed: int = 0, runs: str = "runs") -> rlviz.Run:
    env, rng = gym.make("CartPole-v1"), np.random.default_rng(seed)
    memory = DND(actions=2, key_size=4, capacity=3_000, neighbours=10)

    with rlviz.track("own-episodic", env="CartPole-v1", seed=seed, settings={"gamma": GAMMA}, runs=runs) as tracker:
        tracker.slider("epsilon", 0.05, low=0.0, high=1.0)
        tracker.slider("neighbours", 10, low=1, high=50)
        tracker.watch(memory=memory)
        (observation, _), episode = env.reset(seed=seed), []
        for _ in tracker.steps(steps):
            key, memory.neighbours = torch.from_numpy(observation)[None] * SCALE, tracker.settings["neighbours"]
            memory.touch(hit := memory.lookup(key))
            explores = rng.random() < tracker.settings["epsilon"] or not hit.q.all()
            action = int(rng.integers(2) if explores else hit.q.argmax())
            observation, reward, terminated, truncated, info = env.step(action)
            episode.append((key, action, float(reward)))
            tracker.log(q=hit.q.max())
            if terminated or truncated:
                value = 0.0 if terminated else hit.q.max().item()
                for key, action, reward in reversed(episode):
                    value = reward + GAMMA * value
                    memory.write(action, key, torch.tensor([value]))
                tracker.episode(sum(step[2] for step in episode), len(episode), info)
                (observation, _), episode = env.reset(), []
    return tracker.run


if __name__ == "__main__":
    print(main().diagnose().attrs["verdict"])
