"""The parts of a run's report about its agent's behaviour: what it has learned, and the episode behind a finding."""

from contextlib import suppress

from rlviz.figures.actions import action_view
from rlviz.figures.episode import timeline_figure
from rlviz.figures.reports.document import CHARTED_FEATURES, Document
from rlviz.runs.store.folder import RunFolder
from rlviz.runs.store.summary import NO_TREE, Summary, read_learned
from rlviz.runs.store.treefile import read_tree


def add_behaviour(document: Document, folder: RunFolder) -> None:
    with suppress(FileNotFoundError):
        episode, spaces = read_tree(folder.episode_paths["finding"]), folder.spaces
        beside, features = episode["finding"]["beside"], range(len(spaces.feature_names[:CHARTED_FEATURES]))
        drawn = timeline_figure(action_view(spaces), episode, folder.state().reward_terms, features, beside=beside)
        about = "The shaded steps show it." + (f" Dotted lines are those of {beside[0]}." if beside else "")
        document.figure("The episode behind the finding", drawn, about, height=drawn["layout"]["height"], wide=True)
    if learned := read_learned(folder):
        document.heading("What it has learned")
        document.text("\n".join(learned.sentences))
        if learned.trees:
            summary = Summary(learned, folder.spaces)
            document.text(summary.verdict, "" if summary.faithful else "finding")
            document.text(summary.rules, "rules")
        else:
            document.text(NO_TREE, "quiet")
