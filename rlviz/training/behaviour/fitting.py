"""Fitting one decision tree to examples of an agent's actions, with scikit-learn, in terms that a user can read."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from rlviz.agents.tree import Leaf, Node, PolicyTree, Question, Split, tree_actions
from rlviz.envs import Spaces
from rlviz.envs.actions import Choices, Reals

SMALLEST_GAIN = 0.005
"""A split must explain this share of the variance of the agent's actions."""
MOST_LEVELS = 200
"""A tree may ask "is it this one?" if the categorical features have up to this many values in all."""
MOST_PAIRED, ALIKE = 16, 4
"""Among up to this many features, a tree may test the difference of two whose spreads are within this factor."""
WORTH_A_DIFFERENCE = 0.7
"""Differences are harder to read, so they must cut the unexplained variance to this share."""
MISPLACED = 0.002
"""The share of the examples that rounding a threshold may move to its other side."""


def fitted(spaces: Spaces, observations: np.ndarray, taken: np.ndarray, *, leaves: int) -> PolicyTree:
    """A regression tree on the actions: one-hot for choices, which is the same as Gini's criterion, or else scaled."""
    actions = tree_actions(spaces)
    outputs, targets = _targets(actions, taken)
    questions = _plain_questions(spaces)
    grown, missed = _grown(questions, observations, targets, leaves)
    if missed > SMALLEST_GAIN and (more := differences_of(observations)):
        other, also_missed = _grown(questions + more, observations, targets, leaves)
        if also_missed < WORTH_A_DIFFERENCE * missed:
            grown, questions = other, questions + more

    def node(index: int) -> Node:
        if grown.children_left[index] < 0:
            scores = np.zeros(actions.size)
            scores[outputs] = grown.value[index, :, 0]
            return Leaf(tuple(scores.tolist()))
        question = questions[grown.feature[index]]
        if question.test == "≤":
            values = question.subject(observations)
            question = replace(question, value=_rounded(grown.threshold[index] * values.std() + values.mean(), values))
        return Split(question, node(grown.children_left[index]), node(grown.children_right[index]))

    return PolicyTree(spaces, node(0)).simplified()


def _targets(actions: Choices | Reals, taken: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the scores that are fitted, and their values for each example."""
    if isinstance(actions, Reals):
        return np.arange(actions.size), actions.scaled(taken)
    rows, row_of = np.unique(taken, axis=0, return_inverse=True)
    places = np.array([actions.places(actions.encode(row)) for row in rows])[row_of.ravel()]
    outputs = np.unique(places)
    return outputs, (places[:, :, None] == outputs).any(1).astype(float)


def _grown(questions: list[Question], observations: np.ndarray, targets: np.ndarray, leaves: int) -> tuple[Any, float]:
    """scikit-learn's tree, and the share of the variance that it leaves unexplained. Its left branches are "yes"."""
    from sklearn.tree import DecisionTreeRegressor  # It takes a second to import.

    columns = np.array(
        [one.subject(observations) if one.test == "≤" else ~one.holds(observations) for one in questions]
    )
    # Standardized, since scikit-learn takes values within 1e-7 of each other to be equal.
    spreads = columns.std(1)
    inputs, variance = (columns.T - columns.mean(1)) / np.where(spreads > 0, spreads, 1), targets.var(0).mean() + 1e-12
    model = DecisionTreeRegressor(max_leaf_nodes=leaves, min_impurity_decrease=SMALLEST_GAIN * variance, random_state=0)
    errors = model.fit(inputs, targets).predict(inputs).reshape(targets.shape) - targets
    return model.tree_, float((errors**2).mean() / variance)


def _plain_questions(spaces: Spaces) -> list[Question]:
    """A threshold on each feature. A categorical one may be a count or a kind, so its values are also asked for."""
    named = {feature: levels for feature, levels in enumerate(spaces.levels) if levels and len(levels) > 2}
    questions = [Question(feature) for feature in range(len(spaces.feature_names))]
    if sum(map(len, named.values())) <= MOST_LEVELS:
        questions += [Question(feature, None, "is", one) for feature, levels in named.items() for one in levels]
    return questions


def differences_of(observations: np.ndarray) -> list[Question]:
    """The differences of the features that may be in one unit: their ranges overlap, and their spreads are alike."""
    low, high, spread = observations.min(0), observations.max(0), observations.std(0)
    varying = np.flatnonzero(spread).tolist()
    return [
        Question(one, other)
        for one, other in combinations(varying if len(varying) <= MOST_PAIRED else [], 2)
        if low[one] < high[other] and low[other] < high[one] and 1 / ALIKE < spread[one] / spread[other] < ALIKE
    ]


def _rounded(threshold: float, values: np.ndarray) -> float:
    """The threshold with the fewest digits that splits the values in nearly the same way."""
    if (values == values.round()).all():
        return float(np.floor(threshold))
    shorter = (0.0, *(float(f"{threshold:.{digits}g}") for digits in range(2, 18)))
    return next(one for one in shorter if ((values <= one) != (values <= threshold)).mean() <= MISPLACED)
