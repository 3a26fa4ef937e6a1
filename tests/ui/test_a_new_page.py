import re
import shutil

from rlviz.ui import server, shell

ROOT = server.APP.parent


def test_the_page_in_the_manual_draws_its_charts(tmp_path, monkeypatch, add_run, visit, charts):
    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text("utf-8"), re.DOTALL)
    (shutil.copytree(ROOT / "pages", tmp_path / "pages") / "priorities.py").write_text(script, "utf-8")
    monkeypatch.setattr(server, "APP", shutil.copy(server.APP, tmp_path))
    monkeypatch.setitem(shell.PAGES, "pages/priorities.py", ("Priorities", "sort"))
    add_run("dqn")
    assert list(charts(visit("priorities"))) == ["td_error", "priorities"]
