"""Sets up .venv, and runs the dashboard or the tests in it, on any system: python make.py run|test [ARGUMENTS]

Any Python 3 can read this file, so that an old one can say what is wrong.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
VENV = HERE / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
SUITS = "import sys; sys.exit(sys.version_info < (3, 11))"
TASKS = {
    "run": ("requirements.txt", ["-m", "rlviz"]),
    "test": ("requirements-dev.txt", ["-m", "pytest", "--numprocesses", "2", "--dist", "worksteal"]),
    "dev": ("requirements-dev.txt", None),
}
"""What each needs, and what it then runs."""


def passes(python: object, code: str) -> bool:
    try:
        return not subprocess.call([str(python), "-c", code], stderr=subprocess.DEVNULL)
    except OSError:
        return False


def suitable_python() -> str:
    for python in (sys.executable, "python3.13", "python3.12", "python3.11", "python3.14"):
        if passes(python, SUITS):
            return python
    sys.exit(
        f"rlviz needs Python 3.11 or newer, and {sys.executable} is {sys.version.split()[0]}. "
        "Install a newer one and try again. To name it: make run PYTHON=/path/to/python"
    )


def set_up(requirements: str) -> None:
    """A .venv that is too old, half made, or was moved from another folder or system is made anew."""
    if not passes(PYTHON, f"import pip; {SUITS}"):
        python = suitable_python()
        if VENV.exists():
            print("The .venv that is here does not work, so it is made anew.", flush=True)
            shutil.rmtree(VENV)
        subprocess.check_call([python, "-m", "venv", str(VENV)])
    stamp, read = VENV / f".{Path(requirements).stem}", [requirements, "requirements.txt", "pyproject.toml"]
    wanted = hashlib.sha256(os.fsencode(HERE) + b"".join((HERE / name).read_bytes() for name in read)).digest()
    if not stamp.exists() or stamp.read_bytes() != wanted:
        install = [str(PYTHON), "-m", "pip", "install"]
        subprocess.check_call([*install, "--requirement", str(HERE / requirements)])
        subprocess.check_call([*install, "--no-deps", "--editable", str(HERE)])
        stamp.write_bytes(wanted)
        print(f"The rlviz command is in {PYTHON.parent}. Activate .venv to have it on your PATH.", flush=True)


def main(task: str = "", *arguments: str) -> int:
    if task not in TASKS:
        sys.exit(__doc__.splitlines()[0])
    requirements, command = TASKS[task]
    try:
        set_up(requirements)
    except subprocess.CalledProcessError:
        sys.exit("Setting up .venv failed, for the reason above. The README lists the systems that rlviz runs on.")
    if command is None:
        return 0
    line = [str(PYTHON), *command, *arguments]
    if os.name != "nt":
        os.execv(PYTHON, line)
    try:
        return subprocess.call(line)
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
