import sys

import pytest

from rlviz import cli


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs `rlviz` with these arguments in an empty folder. Gives its exit code and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["rlviz", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, "".join(capsys.readouterr())

    return call
