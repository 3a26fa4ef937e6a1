import re
import shlex
import shutil

from run_kit import ROOT

PAGE = (ROOT / "docs/walkthrough.md").read_text("utf-8")


def test_the_walk_through_goes_as_it_says(shell, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    lines = re.findall(r"```sh\n(.*?)\n```", PAGE, re.DOTALL)
    commands = [command for line in lines for command in line.splitlines()]
    small = "--steps 200 --trials 2 --seeds 2 --jobs 1 --set imitate_steps=100"  # A tuning at full size takes minutes.
    results = [shell(*shlex.split(one.replace("--steps 30000 --trials 8", small))[1:]) for one in commands]
    codes, (draft, _, first, second, third, tuned, _, scored, _) = zip(*results, strict=True)
    assert codes == (1, *[0] * 8)
    assert "limit_as_ending: " in draft
    assert "return_without_success: " in first
    assert "It is ahead of at_once" in second
    assert re.search(r"On the test environment, where .* when_cheap .* from bill", third)
    assert "On the test environment, which chose nothing" in tuned
    assert "rlviz train pg" in tuned.splitlines()[-1]
    assert "when_cheap, on the test" in (tmp_path / "report.html").read_text("utf-8")
    assert int(re.search(r"Success in (\d+)%", scored)[1]) > 70
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    assert names["action"] > 0
