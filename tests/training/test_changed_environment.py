"""A run knows which environment it had."""

import shutil
import warnings

import gymnasium as gym
import pytest
from run_kit import train

import rlviz
from rlviz.envs.source import source_digest
from rlviz.runs.store.folder import RunFolder

SHOP = """import gymnasium as gym

PRICE = 3


class Shop(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, PRICE, True, False, {}
"""


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "here").mkdir()
    (file := tmp_path / "here" / "shop.py").write_text(SHOP)
    return file


def test_eval_and_resume_say_that_the_file_has_changed(shop, shell):
    run = train(shop.parent, "pg", 20, f"{shop}:Shop")
    assert "changed" not in shell("eval", run.path)[1]
    shop.write_text(SHOP.replace("= 3", "= 8"))
    with warnings.catch_warnings(action="always"):
        for arguments in (["eval"], ["resume", "--steps", 30]):
            code, printed = shell(*arguments, run.path)
            assert (code, f"file has changed since the run was trained on it: {shop}" in printed) == (0, True)
    assert len(set(RunFolder(run.path).state().env_digests)) == 2
    assert any("as it is now from step 20" in note for note in run.notes)
    with warnings.catch_warnings(action="error"):
        assert run.evaluate(1) == 8


def test_env_says_where_a_moved_file_is_now(tmp_path, shop, shell):
    train(shop.parent, "pg", 20, f"{shop}:Shop", name="run")
    shutil.move(shop.parent, tmp_path / "there")
    for command in ("eval", "resume"):
        code, printed = shell(command, "there/run")
        assert (code, "--env FILE.py:NAME" in printed) == (2, True)
    run = rlviz.open_run("there/run")
    assert run.status == "finished"
    with warnings.catch_warnings(action="error"):
        assert shell("eval", "there/run", "--env", "there/shop.py:Shop")[1].startswith("Mean return 3 ")
        assert run.evaluate(1, env="there/shop.py:Shop") == 3
        assert shell("resume", "there/run", "--env", "there/shop.py:Shop", "--steps", 30)[0] == 0
        assert run.fork("fork").resume(40).evaluate(1) == 3  # It remembers.
    assert len(RunFolder(run.path).state().env_digests) == 1


def test_another_file_or_class_is_called_another_environment(shop, shell):
    shop.write_text(f"{SHOP}\n\nclass Stall(Shop): ...\n")
    run = train(shop.parent, "pg", 20, f"{shop}:Shop")
    (other := shop.with_name("other.py")).write_text(SHOP.replace("= 3", "= 8"))
    with warnings.catch_warnings(action="always"):
        for name in f"{other}:Shop", f"{shop}:Stall":
            code, printed = shell("eval", run.path, "--env", name)
            assert (code, "has changed" in printed) == (0, False)
            assert f"{name} is another environment: the run was trained on {shop}:Shop." in printed
    with warnings.catch_warnings(action="error"):
        assert run.evaluate(1, env=f"{shutil.copy(shop, shop.with_name('renamed.py'))}:Shop") == 3


def test_another_id_is_another_environment_and_the_same_id_without_its_version_is_not(tmp_path):
    run = train(tmp_path, "pg", 20, "FrozenLake-v1")
    with warnings.catch_warnings(action="error"):
        run.evaluate(1, env="FrozenLake")
    gym.register("Thawed-v0", gym.spec("FrozenLake-v1").entry_point, max_episode_steps=100)
    try:
        with pytest.warns(UserWarning, match="Thawed-v0 is another environment"):
            run.evaluate(1, env="Thawed-v0")
    finally:
        del gym.registry["Thawed-v0"]


@pytest.mark.parametrize("wrong", ["CartPole-v1", "nowhere.py:Shop"])
def test_a_wrong_env_is_refused_and_the_run_stays_as_it_was(shop, wrong):
    run = train(shop.parent, "pg", 20, f"{shop}:Shop")
    before = RunFolder(run.path).state()
    with pytest.raises(rlviz.RlvizError, match=r"observation space is not the one|There is no file"):
        run.resume(30, env=wrong)
    after = RunFolder(run.path).state()
    assert (after.config, after.status, after.score) == (before.config, "finished", before.score)


def test_the_digest_covers_files_that_are_imported_and_not_how_they_were_saved(shop, monkeypatch):
    shop = shop.with_name("kiosk.py")
    shop.write_text(f"import numpy\nfrom parts import prices\n{SHOP}")
    (shop.parent / "parts").mkdir()
    (shop.parent / "parts" / "prices.py").write_text("from . import taxes\n")
    (taxes := shop.parent / "parts" / "taxes.py").write_text("RATE = 1\n")
    digest = source_digest(f"{shop}:Shop")
    shop.write_bytes(b"\xef\xbb\xbf" + shop.read_text().replace("\n", "\r\n").encode())
    monkeypatch.chdir(shop.parent)
    assert source_digest(f"{shop}:Shop") == source_digest("kiosk:Shop") == digest
    taxes.write_text("RATE = 2\n")
    assert source_digest(f"{shop}:Shop") not in (digest, None)
    assert {source_digest(name) for name in ("CartPole-v1", "gymnasium.envs:Taxi-v4", "gone.py:Shop")} == {None}
