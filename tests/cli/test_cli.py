import io
import os
import re
import sys

import pytest
import typer
from run_kit import assert_same_run
from toy_envs import toy

import rlviz
from rlviz import cli


def test_a_day_s_work(shell):
    code, said = shell("train", "dqn", toy("Walk"), "--steps", 150, "--name", "[b]a", "--set", "checkpoint_every=100")
    assert code == 0
    assert "150/150" in said
    assert "Finished at step 150" in said
    assert "Forked at step 100" in shell("fork", "runs/[b]a", "--name", "b", "--at", 120, "--set", "alpha=0")[1]
    assert "Finished at step 300" in shell("resume", "runs/b", "--steps", 300)[1]
    assert shell("reproduce", "runs/b", "--name", "c")[0] == 0
    assert_same_run(rlviz.open_run("runs/b"), rlviz.open_run("runs/c"))
    mean = rlviz.open_run("runs/b").evaluate(3, seed=4).mean()
    assert f"Mean return {mean:.6g} over only 3 episodes" in shell("eval", "runs/b", "--episodes", 3, "--seed", 4)[1]
    rows = [line.split() for line in shell("ls")[1].splitlines()[1:]]
    assert [(row[0], *row[3:5]) for row in rows] == [
        ("c", "finished", "300"),
        ("b", "finished", "300"),
        ("[b]a", "finished", "150"),
    ]


def test_a_tilde_after_an_equals_sign_means_the_home_folder(shell, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(home))
    (home / "c.toml").write_text("eval_every = 0")
    assert shell("train", "pg", "rlviz/Chain-v0", "--steps=5", "--name=a", "--config=~/c.toml", "--runs=~/r")[0] == 0
    assert "rlviz/Chain-v0" in shell("ls", "--runs=~/r")[1]
    assert shell("export", home / "r/a", "--format=csv", "--out=~/a.csv")[0] == 0
    assert (list(tmp_path.iterdir()), (home / "a.csv").exists()) == ([home], True)


@pytest.mark.posix
@pytest.mark.parametrize("command", [["eval", "~draft/a"], ["train", "pg", "~draft/a.py:Task"]])
def test_a_tilde_that_names_no_user_is_part_of_the_name(shell, command):
    code, output = shell(*command)
    assert (code, "~draft/a" in output) == (2, True)


def test_output_survives_an_encoding_that_lacks_a_letter(shell, monkeypatch):
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert shell("ls", "--runs", "α")[0] == 0
    assert output.buffer.getvalue().strip() == b"No runs in \\u03b1."


def test_the_version_is_printed_in_place_of_opening_the_dashboard(shell):
    assert shell("--version") == (0, f"rlviz {rlviz.__version__}\n")


def test_every_option_and_argument_has_help():
    commands = typer.main.get_command(cli.app).commands
    assert [(name, one.name) for name, command in commands.items() for one in command.params if not one.help] == []


def test_later_wins_and_a_config_from_windows_reads_the_same(shell, tmp_path):
    (tmp_path / "my.toml").write_bytes("\ufeffneighbours = 5\r\nkey_size = 4 # four\r\nwarmup = 7\r\n".encode())
    sets = ["--set", "neighbours=6", "--set", "hidden = [8, 4]", "--set", "optimizer=sgd", "--set", "linear_path=True"]
    arguments = ["--preset", "paper", "--config", "my.toml", "--env-arg", "length=3", "--set", "eval_every=0", *sets]
    assert shell("train", "nec", "rlviz/Chain-v0", "--steps", 20, *arguments)[0] == 0
    run = rlviz.open_run("runs/nec-chain-1")
    expected = {
        "n_step": 100,
        "key_size": 4,
        "neighbours": 6,
        "hidden": [8, 4],
        "optimizer": "sgd",
        "linear_path": True,
    }
    assert expected.items() <= run.settings.items()
    assert run.episodes()["length"].max() <= 3


@pytest.mark.parametrize(
    ("arguments", "config", "cause"),
    [
        ("train nec CartPole-v1 --set neighbours", b"", "Expected KEY=VALUE"),
        ("train nec CartPole-v1 --set hidden=[8,", b"", "is not TOML"),
        ("train nec CartPole-v1 --set gamma=0,9", b"", "gamma must be a number from 0 to 1, not '0,9'"),
        ("train nec CartPole-v1 --config none.toml", b"", "No such file"),
        ("train nec CartPole-v1 --config c.toml", b"gamma = 0,9", "not valid TOML.*line 1"),
        ("train nec CartPole-v1 --config c.toml", b"[nec]\ngamma = 0.9", r"Remove the \[nec\] header"),
        ("train nec CartPole-v1 --config c.toml", "gamma = 0.9".encode("utf-16"), "not UTF-8"),
        ("train nec CartPole-v1 --config c.toml", b"#" * 1_000_001, "over the limit"),
        ("train nec CartPole-v1 --runs c.toml", b"", "Cannot make a run in c.toml"),
        ("train nec CartPole-v1 --steps many", b"", "Invalid value for '--steps'"),
        ("--runs elsewhere ls", b"", "Options go after the command"),
        ("resume runs/none", b"", "Unknown run 'runs.+none'"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistake_names_its_cause_and_exits_with_2(shell, tmp_path, arguments, config, cause):
    (tmp_path / "c.toml").write_bytes(config)
    code, said = shell(*arguments.split())
    assert code == 2
    assert re.search(cause, said)
    assert not (tmp_path / "runs").exists()
