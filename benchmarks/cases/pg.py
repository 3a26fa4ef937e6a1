"""Policy gradient's cases. The cue task's controls cannot see the cue, so they should stay at chance, a return of 0."""

from dataclasses import replace

from benchmarks.case import Case

# The cue's episodes are equally long, so four environments make the same batches as one, and sooner.
CUE = Case("pg", "rlviz/Cue-v0", 50_000, goal=0.9, settings={"num_envs": 4}, episodes=100)
REMEMBERING = {
    "recurrent": "gru",
    "gradients": "truncated",
    "history": 16,
    "learning_rate": 3e-3,
    "num_envs": 8,
    "steps_per_update": 128,
}

CASES = {
    "cartpole": Case("pg", "CartPole-v1", 50_000, goal=475, episodes=10),
    "chain": Case("pg", "rlviz/Chain-v0", 20_000, goal=1, checks=10, episodes=1),
    "maze": Case("pg", "rlviz/Maze-v0", 200_000, goal=0.8, checks=10, episodes=1),
    "cue": replace(CUE, steps=15_000),
    "cue-short-window": replace(CUE, settings={**CUE.settings, "window": 11}),
    "cue-no-recurrence": replace(CUE, settings={**CUE.settings, "recurrent": "none", "hidden": [64]}),
    "hidden-velocity": Case(
        "pg", "benchmarks/hidden_velocity.py:HiddenVelocity", 100_000, goal=400, settings=REMEMBERING, episodes=10
    ),
}
