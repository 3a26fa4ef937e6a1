"""DQN's cases. The goals of MountainCar and LunarLander are the published scores of rl-baselines3-zoo."""

from dataclasses import replace

from benchmarks.case import Case

CHAIN = Case("dqn", "rlviz/Chain-v0", 12_000, goal=1, checks=120, episodes=1)

CASES = {
    "cartpole": Case("dqn", "CartPole-v1", 50_000, goal=475, episodes=10),
    "acrobot": Case("dqn", "Acrobot-v1", 100_000, goal=-90, checks=1, episodes=50),
    "mountaincar": Case("dqn", "MountainCar-v0", 120_000, goal=-101, checks=1, episodes=50),
    "lunarlander": Case("dqn", "LunarLander-v3", 100_000, goal=154, checks=1),
    "maze": Case("dqn", "rlviz/Maze-v0", 40_000, goal=0.8, checks=8, episodes=1),
    "chain": CHAIN,
    "chain-uniform": replace(CHAIN, settings={"alpha": 0.0}),
}
