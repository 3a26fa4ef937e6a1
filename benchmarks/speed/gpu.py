"""rlviz on a GPU, by the wall clock: python -m benchmarks.speed.gpu [PART...]

Small sizes with `--device cpu` show only that the benchmark itself works.
"""

import time
from functools import partial
from tempfile import TemporaryDirectory
from typing import Annotated

import stable_baselines3 as sb3
import torch
import typer
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack
from torch import Tensor

import rlviz
from benchmarks.speed.keys import encode, on_each
from benchmarks.speed.timing import Row, duration, in_turn, timed, whole_run
from rlviz.agents.dqn.config import PAPER
from rlviz.envs import atari
from rlviz.memory import DND
from rlviz.training.devices import require_cuda

ACTIONS, KEY_SIZE, K, QUERIES = 6, 128, 50, 1_024
LOOKUP_TARGETS = {1: 1e-3, 32: 2e-3}
PONG = "PongNoFrameskip-v4"
QUIET = {"eval_every": 0, "checkpoint_every": 0}


def clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def lookup(device: str, entries: int) -> None:
    count = ACTIONS * entries + QUERIES
    streams = {
        "Gaussian": torch.randn(count, KEY_SIZE),
        "a surface of 8 dimensions": encode(torch.randn(count, 8), 128),
    }
    for name, stream in streams.items():
        queries, keys = stream[:QUERIES].to(device), stream[QUERIES:].to(device).view(ACTIONS, entries, KEY_SIZE)
        dnd = DND(ACTIONS, KEY_SIZE, entries, K, device)
        for action in range(ACTIONS):
            dnd.write(action, keys[action], torch.randn(entries))
        for batch, target in LOOKUP_TARGETS.items():
            (took,) = in_turn(partial(timed, on_each(dnd.lookup, queries, batch), 32, clock), rounds=7)
            same = torch.equal(dnd.lookup(queries[:batch]).ids, nearest_in_float64(keys, queries[:batch]))
            print(
                f"DND.lookup, {ACTIONS} × {entries:,} × {KEY_SIZE}, {name}, batch {batch}: {duration(took)}, "
                f"target {duration(target)} {'met' if took <= target else 'MISSED'}; "
                f"{'the same neighbours as' if same else 'OTHER NEIGHBOURS THAN'} a float64 search"
            )


def nearest_in_float64(keys: Tensor, queries: Tensor) -> Tensor:
    """Ids [batch, actions, k]. As in the DND, distances are rounded to float32, and ties go to the lowest id."""
    first_ids = torch.arange(len(keys), device=keys.device)[:, None] * keys.shape[1]
    distances = ((keys - query.double()).square_().sum(-1).float() for query in queries)
    return torch.stack([each.argsort(stable=True)[:, :K] + first_ids for each in distances])


def dqn(device: str, steps: int) -> None:
    """The Nature network, batch 32, an update per 4 steps and plain targets. Only rlviz prioritizes."""
    warmup, exploring = steps // 20, steps // 10
    ours = PAPER | QUIET | {"replay_capacity": 100_000, "warmup": warmup, "epsilon_steps": exploring}
    ours |= {"optimizer": "adam", "learning_rate": 1e-4, "double": False, "target_every": 1_000}

    def theirs() -> None:
        atari.register()
        env = VecFrameStack(make_atari_env(PONG, seed=100), atari.FRAMES)
        more = {"target_update_interval": 1_000, "exploration_final_eps": 0.01, "seed": 100, "device": device}
        sb3.DQN("CnnPolicy", env, 1e-4, 100_000, warmup, **more).learn(steps)

    runs = partial(whole_run, "dqn", PONG, steps, ours, clock, device=device), partial(timed, theirs, clock=clock)
    print(Row("A DQN step on Pong beside Stable-Baselines3", *(one / steps for one in in_turn(*runs, rounds=3)), 3))


def auto(device: str, steps: int) -> None:
    """`auto` takes the GPU for pictures alone. It is right if Pong's ratios are above 1 and CartPole's below."""
    for agent, settings in {"nec": {"warmup": 100}, "dqn": {"warmup": 100}, "pg": {}}.items():
        for env in "CartPole-v1", PONG:
            times = [whole_run(agent, env, steps, QUIET | settings, clock, device=one) for one in (device, "cpu")]
            print(Row(f"A {agent} step on {env}, on {device} beside the CPU", *(one / steps for one in times), None))


def nec(device: str, steps: int) -> None:
    with TemporaryDirectory() as runs:
        episodes = rlviz.train("nec", PONG, steps, 100, QUIET, "paper", device=device, runs=runs).episodes()
    print("NEC's paper preset on Pong. The paper reports 20.4 after 10,000,000 frames.")
    seconds = step = 0
    for _, part in episodes.groupby(episodes.index * 10 // len(episodes)):
        last = part.iloc[-1]
        speed = (last["step"] - step) / (last["seconds"] - seconds)
        seconds, step = last["seconds"], last["step"]
        print(f"  {atari.FRAME_SKIP * step:,.0f} frames: return {part['return'].mean():.1f}, {speed:,.0f} steps/s")


def main(
    parts: Annotated[list[str] | None, typer.Argument(help="Any of lookup, dqn, auto and nec.")] = None,
    device: str = "cuda",
    entries: int = 500_000,
    steps: int = 20_000,
    nec_steps: Annotated[int, typer.Option(help="The paper's 10,000,000 frames are 2,500,000.")] = 250_000,
) -> None:
    work = {"lookup": (lookup, entries), "dqn": (dqn, steps), "auto": (auto, steps // 5), "nec": (nec, nec_steps)}
    if unknown := set(parts or ()) - set(work):
        raise typer.BadParameter(f"There is no part {unknown.pop()!r}.")
    if device == "cuda":
        require_cuda()
        print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    torch.set_num_threads(1)
    for measure, size in (work[part] for part in parts or work):
        measure(device, size)


typer.run(main)
