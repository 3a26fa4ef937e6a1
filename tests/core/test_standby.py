"""A child that waits, already prepared, for the next detached job."""

import os
import sys

import psutil
import pytest
from run_kit import until

from rlviz import RlvizError
from rlviz.core import processes
from rlviz.core.processes import Standby, child_variables, detach

VARIABLES = child_variables(filter(None, sys.path))


def prepare():
    os.environ["PREPARED"] = "yes"


def tell(parent, name):
    detach(parent, os.environ.get(name))


def refuse(parent):
    raise RlvizError("Not that.")


@pytest.fixture
def standby():
    standby = Standby(prepare)
    yield standby
    standby._dismiss()


def test_one_child_waits_and_takes_one_job(standby):
    standby.get_ready(VARIABLES)
    first = standby._child
    standby.get_ready(VARIABLES)
    assert standby._child is first
    assert [standby.run_detached(tell, "PREPARED", variables=VARIABLES) for _ in range(2)] == ["yes", None]


def test_the_error_of_its_job_reaches_the_caller(standby):
    standby.get_ready(VARIABLES)
    with pytest.raises(RlvizError, match=r"^Not that"):
        standby.run_detached(refuse, variables=VARIABLES)


def test_a_job_gets_the_current_environment_variables(standby, monkeypatch):
    standby.get_ready(VARIABLES)
    monkeypatch.setenv("LATER", "set")
    assert standby.run_detached(tell, "LATER", variables=VARIABLES) == "set"


def test_it_exits_quietly_when_its_parent_has_gone_and_a_job_still_runs(standby):
    standby.get_ready(VARIABLES)
    standby._child.hang_up()
    assert standby._child.process.wait(60) == 0
    assert standby.run_detached(tell, "PREPARED", variables=VARIABLES) is None


def test_it_does_not_wait_for_ever(standby, monkeypatch):
    monkeypatch.setattr(processes, "STANDBY_SECONDS", 0.5)
    standby.get_ready(VARIABLES)
    pid = standby._child.process.pid
    until(lambda: not psutil.pid_exists(pid))
