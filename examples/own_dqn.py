"""A DQN in one file, with a prioritized replay, that rlviz watches and steers: python examples/own_dqn.py"""

from copy import deepcopy

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import rlviz

GAMMA, BATCH, WARMUP, TRAIN_EVERY, TARGET_EVERY = 0.97, 128, 500, 2, 100


def main(steps: int = 15_000, seed: int = 0, runs: str = "runs") -> rlviz.Run:
    torch.manual_seed(seed)
    env, rng = gym.make("CartPole-v1"), np.random.default_rng(seed)
    network = nn.Sequential(
        nn.Linear(4, 64), nn.LayerNorm(64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    )
    target, optimizer = deepcopy(network), torch.optim.Adam(network.parameters())
    before, after = torch.zeros(2, steps, 4)
    actions, rewards, ended = torch.zeros(steps, dtype=torch.long), torch.zeros(steps), torch.zeros(steps)
    priorities = np.zeros(steps)

    with rlviz.track("own-dqn", env="CartPole-v1", seed=seed, settings={"gamma": GAMMA}, runs=runs) as tracker:
        tracker.slider("learning_rate", 1e-3, low=1e-5, high=1e-1, log=True)
        tracker.slider("epsilon", 0.05, low=0.0, high=1.0)
        tracker.watch(network=network, priorities=lambda: priorities)
        (observation, _), total, length = env.reset(seed=seed), 0.0, 0
        for step in tracker.steps(steps):
            before[step] = torch.from_numpy(observation)
            with torch.no_grad():
                q = network(before[step])
            explores = step < WARMUP or rng.random() < tracker.settings["epsilon"]
            action = int(rng.integers(2) if explores else q.argmax())
            observation, reward, terminated, truncated, info = env.step(action)
            after[step], actions[step] = torch.from_numpy(observation), action
            rewards[step], ended[step], priorities[step] = float(reward), terminated, max(1.0, priorities.max())
            total, length = total + float(reward), length + 1
            tracker.log(q=q.max())
            if terminated or truncated:
                tracker.episode(total, length, info)
                (observation, _), total, length = env.reset(), 0.0, 0

            if step >= WARMUP and step % TRAIN_EVERY == 0:
                drawn = rng.choice(step + 1, BATCH, p=priorities[: step + 1] / priorities.sum())
                with torch.no_grad():
                    targets = rewards[drawn] + GAMMA * (1 - ended[drawn]) * target(after[drawn]).amax(1)
                errors = targets - network(before[drawn])[range(BATCH), actions[drawn]]
                loss = errors.square().mean()
                optimizer.param_groups[0]["lr"] = tracker.settings["learning_rate"]
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                priorities[drawn] = (errors.detach().abs().numpy() + 1e-3) ** 0.3
                tracker.log(loss=loss)
            if step % TARGET_EVERY == 0:
                target.load_state_dict(network.state_dict())
    return tracker.run


if __name__ == "__main__":
    print(main().diagnose().attrs["verdict"])
