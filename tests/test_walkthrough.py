import re
import shlex
import shutil

from run_kit import ROOT

PAGE = (ROOT / "docs/walkthrough.md").read_text("utf-8")


def test_the_walk_through_goes_as_it_says(shell, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    lines = re.findall(r"```sh\n(.*?)\n```", PAGE, re.DOTALL)
    results = [shell(*shlex.split(command)[1:]) for line in lines for command in line.splitlines()]
    codes, (draft, _, first, second, scored, _) = zip(*results, strict=True)
    assert codes == (1, 0, 0, 0, 0, 0)
    assert "limit_as_ending: " in draft
    assert "return_without_success: " in first
    assert "ahead of at_once" in second.splitlines()[-1]
    assert int(re.search(r"Success in (\d+)%", scored)[1]) > 70
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names)
    assert names["action"] > 0
