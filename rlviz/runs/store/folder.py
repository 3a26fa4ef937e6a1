"""One run's folder: the paths of its files, the locks that say who may write, and reading its state."""

import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from pydantic import ValidationError

from rlviz.core import system
from rlviz.core.config.description import OFFERS, Offer
from rlviz.core.config.run_config import RunConfig
from rlviz.core.errors import RlvizError, unknown
from rlviz.core.paths import expanded
from rlviz.core.tree import Tree
from rlviz.envs import Spaces
from rlviz.runs.store.checkpoints import CheckpointDir, CheckpointFile
from rlviz.runs.store.log import Log
from rlviz.runs.store.migrations import current_facts, upgrade_checkpoint
from rlviz.runs.store.presence import SCRATCH, announced
from rlviz.runs.store.score import RANDOM, HeldOut, Reference, Score
from rlviz.runs.store.state import LIVE, RunState
from rlviz.runs.store.treefile import SUFFIX, DamagedFileError

DATABASE = "run.db"
WATCHED_FOR, DISMISSAL_SECONDS = 5.0, 20.0
REFERENCE = "reference/"
EPISODES = {"latest": "episode", "best": "episode-best", "worst": "episode-worst", "finding": "episode-finding"}


class Loaded(NamedTuple):
    """A checkpoint that has been read, with any later ones that had to be skipped."""

    file: CheckpointFile
    tree: Tree
    damaged: dict[CheckpointFile, Path]
    """The later checkpoints that could not be read, each with the damaged file: its own, or a file of frames."""

    @property
    def damage(self) -> str:
        steps = ", ".join(f"{file.step:,}" for file in self.damaged)
        files = {str(path.relative_to(self.file.path.parents[1])) for path in self.damaged.values()}
        return f"Cannot read {', '.join(sorted(files))}, so the checkpoint at step {steps} is damaged."

    @property
    def warning(self) -> str:
        return f"{self.damage} Fell back to the one at step {self.file.step:,}."


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = expanded(path).resolve()
        self.log = Log(self.path / DATABASE)
        self.checkpoints = CheckpointDir(self.path / "checkpoints")
        self.history = CheckpointDir(self.path / "history")
        self.snapshot_path = self.path / f"snapshot{SUFFIX}"
        self.episode_paths = {name: self.path / f"{stem}{SUFFIX}" for name, stem in EPISODES.items()}
        self.summary_path = self.path / f"summary{SUFFIX}"
        self.probe_path = self.path / f"probe{SUFFIX}"
        self.output_path = self.path / "worker.log"
        self.scratch = self.path / SCRATCH
        """The folder for locks, questions and other files that matter only while a process runs."""
        self.dismissal_path = self.scratch / "leave"

    @property
    def name(self) -> str:
        return self.path.name

    @cached_property
    def spaces(self) -> Spaces:
        if not (spaces := self.state().spaces):
            raise RlvizError(f"The run {self.name!r} has not recorded what its environment observes and accepts.")
        return Spaces.from_json(spaces)

    def state(self) -> RunState:
        """Read the run's facts. A run that calls itself live although no worker holds its lock is "interrupted"."""
        facts = self._facts()
        if facts.get("status") in LIVE and not self.is_locked("worker"):
            # The worker may have ended in good order since the facts were read.
            facts = self._facts()
            if facts["status"] in LIVE:
                facts |= {"status": "interrupted", "activity": ""}
        try:
            facts = current_facts(facts, self.log)
            known: dict[str, Any] = {one.name: facts[one.name] for one in fields(RunState) if one.name in facts}
            known["config"] = RunConfig(**facts["recipe"])
            return RunState(**known | _scores(facts, known["config"]))
        except (KeyError, TypeError) as error:
            raise RlvizError(f"The log of the run {self.name!r} is incomplete: {error}.") from None
        except ValidationError as error:
            first = error.errors()[0]
            fault = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            raise RlvizError(f"The description of the run {self.name!r} is not valid. {fault}.") from None

    def require(self, offer: Offer) -> RunState:
        """Return the run's state, or raise an error that says what is missing if the run does not offer `offer`."""
        state = self.state()
        if not state.offers(offer):
            theirs = offer == "checkpoints" and state.offers("episode")
            why = " Another program holds its agent, which can be asked only while it trains." * theirs
            raise RlvizError(f"The run {self.name!r} ({state.description.title}) has no {OFFERS[offer]}.{why}")
        return state

    def note(self, text: str) -> list[str]:
        """Store a sentence that the user should see with this run, and return all of its notes.

        The last 20 are kept.
        """
        notes = [*self.drop_note(text), text][-20:]
        self.log.update({"notes": notes})
        return notes

    def drop_note(self, text: str) -> list[str]:
        notes = [note for note in self.log.facts().get("notes", []) if note != text]
        self.log.update({"notes": notes})
        return notes

    def put_reference(self, name: str, reference: Reference) -> None:
        self.log.update({REFERENCE + name: asdict(reference)})
        self.note_reference(name, f"could not be played. {reference.error}" if reference.error else "")

    def remove_reference(self, name: str) -> None:
        """Take a user's reference off the run, with its scores and its note."""
        if name not in (own := self.state().references.keys() - {RANDOM}):
            raise unknown("reference", name, own)
        facts = self.log.facts()
        finals, test = facts.get("final_scores", {}), facts.get("test")
        for scores in (finals, test["references"] if test else {}):
            scores.pop(name, None)
        self.log.update({REFERENCE + name: None, "final_scores": finals, "test": test})
        self.note_reference(name, "")

    def note_reference(self, name: str, trouble: str) -> None:
        """Store a note on what is wrong with a reference, replacing any earlier one. An empty `trouble` clears it."""
        start = f"The reference {name!r} "
        for note in self.log.facts().get("notes", []):
            if note.startswith(start):
                self.drop_note(note)
        if trouble:
            self.note(start + trouble)

    def load_checkpoint(self, at: int | None = None, changes: int = 0) -> Loaded:
        """Read the latest undamaged checkpoint, or with `at` the latest one at or before that step.

        If there are several at exactly step `at`, this takes the first by which the run had made `changes` changes.

        A damaged checkpoint is skipped for an earlier one. That is an error instead if it would lose steps and either
        `at` was given or only the untrained agent of step 0 is left.
        """
        state = self.require("checkpoints")
        files = [file for file in self.checkpoints.files() if at is None or file.step <= at]
        files = [file for file in files if file.step != at or file.changes >= changes]
        files.sort(key=lambda file: (file.step, -file.changes if file.step == at else file.changes))
        damaged: dict[CheckpointFile, Path] = {}
        for file in reversed(files):
            try:
                loaded = Loaded(file, upgrade_checkpoint(self.checkpoints.read(file), state), damaged)
            except DamagedFileError as error:
                if file.path.exists():  # Or else its frames were thinned out with it.
                    damaged[file] = error.path
            except FileNotFoundError:
                continue  # Its worker has just thinned it out.
            else:
                lost_steps = any(one.step > file.step for one in damaged)
                if lost_steps and (at is not None or file.step == 0):
                    raise RlvizError(
                        f"{loaded.damage} The last whole one is at step {file.step:,}. Put the file back, or ask for "
                        f"that step: rlviz fork {system.command_line(self.path)} --at {file.step} --name NAME"
                    )
                return loaded
        raise RlvizError(f"The run {self.name!r} has no whole checkpoint{' (all are damaged)' if damaged else ''}.")

    def rewind(self, to: Loaded) -> None:
        """Discard everything that was recorded after a checkpoint. Later changes are queued again, each at its step."""
        facts = {name: to.tree[name] for name in ("seconds", "evaluation_due", "evaluation_paid")}
        facts |= {"step": to.file.step, "settings": to.tree["trainer"]["settings"], "pending": {}}
        facts |= {"score": None, "best_score": None, "latest_score": None, "final_scores": {}, "test": None}
        facts |= {"behaviour": None}
        self.checkpoints.drop_after(*to.file[:2])
        self.history.drop_after(*to.file[:2])
        if self.state().step > to.file.step:
            for path in (self.snapshot_path, *self.episode_paths.values()):
                system.once_free(partial(path.unlink, missing_ok=True))
        for path in (self.summary_path, self.episode_paths["finding"]):  # Like the final score, these are made anew.
            system.once_free(partial(path.unlink, missing_ok=True))
        self.log.rewind(to.tree["marks"], facts | {"epoch": uuid.uuid4().hex})

    def claimed(self) -> AbstractContextManager[None]:
        """Hold the worker lock, which makes this process the run's only writer. Raises if another process holds it."""
        refusal = f"The run {self.name!r} is already {self.state().status} in another worker. Stop that one first."
        return holding(self.lock("worker"), refusal)

    @contextmanager
    def training(self) -> Iterator[None]:
        """Claim the run, announce that to other hosts, and keep this thread's connection to the log open."""
        with (
            self.claimed(),
            announced(self.path, lambda: Log(self.log.path).facts().get("step", 0)),
            self.log.kept_open(),
        ):
            yield

    def dismiss_helper(self) -> None:
        """Ask the helper process, which answers questions about a stopped run, to exit, and wait until it has."""
        if self.is_locked("helper"):
            self.dismissal_path.touch()
            with suppress(Timeout), self.lock("helper").acquire(timeout=DISMISSAL_SECONDS):
                pass
            self.dismissal_path.unlink(missing_ok=True)

    def lock(self, role: str) -> FileLock:
        self.scratch.mkdir(exist_ok=True)
        return FileLock(self.scratch / f"{role}.lock")

    def is_locked(self, role: str) -> bool:
        try:
            return system.is_held(self.lock(role))
        except OSError:
            return False  # A folder with no place for a lock has no worker.

    def watch(self) -> None:
        """Tell the worker that someone is looking, so that it publishes snapshots for a few seconds."""
        with suppress(OSError):
            (self.scratch / "watched").touch()

    def is_watched(self) -> bool:
        mark = self.scratch / "watched"
        return mark.exists() and time.time() - mark.stat().st_mtime < WATCHED_FOR

    def _facts(self) -> dict[str, Any]:
        if not self.log.path.is_file():
            raise RlvizError(f"{self.path} is not a run: it has no {DATABASE}.")
        return self.log.facts()


def _scores(facts: dict[str, Any], config: RunConfig) -> dict[str, Any]:
    """Parse the facts that hold scores and references into the fields of a `RunState`."""

    def score(stored: dict[str, Any] | None) -> Score | None:
        return Score(**stored) if stored else None

    references = {name: Reference(source) for name, source in ({RANDOM: RANDOM} | config.references).items()}
    for name, one in facts.items():
        if name.startswith(REFERENCE) and one is None:  # It has been removed.
            references.pop(name.removeprefix(REFERENCE), None)
        elif name.startswith(REFERENCE):
            references[name.removeprefix(REFERENCE)] = Reference(**one | {"score": score(one["score"])})
    finals = {name: score(one) for name, one in facts.get("final_scores", {}).items()}
    own = {name: score(facts.get(name)) for name in ("score", "best_score", "latest_score")}
    own["paired_random"] = score(facts.get("paired_random")) if own["score"] else None
    last, best = own["score"], own["best_score"]
    if last and best and not best.is_ahead_of(last):
        own["best_score"] = last
    if test := facts.get("test"):
        others = {name: Score(**one) for name, one in test["references"].items() if name in references}
        test = HeldOut(**test | {"score": Score(**test["score"]), "references": others})
    return own | {"references": references, "final_scores": finals, "test": test}


@contextmanager
def holding(lock: FileLock, refusal: str) -> Iterator[None]:
    """Hold a file lock for the block. If another process holds it, raise an RlvizError with the text `refusal`."""
    try:
        lock.acquire(timeout=0.5)  # `is_held` takes it for an instant.
    except Timeout:
        raise RlvizError(refusal) from None
    try:
        yield
    finally:
        lock.release()
