"""The paired lead over a reference, and the finding that it does not carry over to the test."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from rlviz.agents.registry import AGENTS
from rlviz.core.downsampling import Curve
from rlviz.runs.doctor import Evidence, diagnose
from rlviz.runs.doctor.leads import lead_over
from rlviz.runs.store.score import HeldOut, Score


def diagnosis(trained, tested, seed=0):
    """Each of `trained` and `tested` has the mean return of the agent, random play and perhaps a rule."""
    rng = np.random.default_rng(seed)

    def scores(means):
        luck = rng.normal(0, 5, 100)
        own, *others = (Score((mean + luck + rng.normal(0, 2, 100)).tolist()) for mean in means)
        return own, dict(zip(["random", "rule"], others, strict=False))

    (own, others), test = scores(trained), HeldOut(1_000, True, *scores(tested))
    known = {"score": own, "references": others, "paired_random": others["random"], "test": test}
    spec = AGENTS["dqn"]
    return diagnose(Evidence(spec.description, 1_000, spec.settings().model_dump(), lambda name: Curve(), 2, **known))


def overfits(*means, **options):
    return [one.message for one in diagnosis(*means, **options).findings if one.fault.code == "overfits"]


def test_a_lead_has_student_s_interval_and_the_share_of_episodes_won():
    own, other = [3.0, 5.0, 4.0, 9.0, 2.0], [1.0, 5.0, 7.0, 4.0, 1.0]
    lead = lead_over(Score(own), Score(other), "rule")
    assert lead.interval == pytest.approx(ttest_rel(own, other).confidence_interval())
    assert (lead.mean, lead.won, lead.tied, lead.worst_episode) == (1, 0.6, 0.2, 2)


def test_a_lead_is_split_only_into_terms_that_add_up_to_it():
    own = Score([1.0] * 3, info={"info/pay": 5.0, "info/cost": 2.0})
    other = Score([2.0] * 3, info={"info/pay": 3.0, "info/cost": 0.5})
    lead = lead_over(own, other, "rule")
    assert lead.sentences({"pay": 1, "cost": -2}).endswith("That is -3 from cost and +2 from pay.")
    assert lead.by_term({"pay": 1, "cost": -1}) == {}


def test_the_verdict_opens_with_the_test():
    sentence = diagnosis((50, 0, 50), (44, 0, 50)).verdict.sentence
    assert sentence.startswith("On the test environment")
    assert sentence.index("it is behind rule") < sentence.index("On the training environment it is even with rule")


@pytest.mark.parametrize(
    ("trained", "tested", "found"),
    [
        ((50, 0, 50), (44, 0, 50), True),
        ((60, 0, 50), (51, 0, 50), True),
        ((50, 0), (10, 0), True),
        ((60, 0, 50), (24, 0, 20), False),
        ((40, 0, 50), (80, 0, 100), False),
        ((50, 0, 50), (-50, -100, -50), False),
        ((0, 0, 50), (-20, 0, 50), False),
    ],
)
def test_it_overfits_only_if_the_agent_loses_more_on_the_test_than_the_rule_does(trained, tested, found):
    assert bool(overfits(trained, tested)) == found


def test_an_agent_that_does_as_well_on_the_test_is_seldom_said_to_overfit():
    assert sum(bool(overfits((10, 0, 10), (10, 0, 10), seed=seed)) for seed in range(200)) <= 4


def test_without_a_rule_the_finding_says_that_it_is_unsure():
    assert "or the test may offer less to gain" in overfits((50, 0), (10, 0))[0]
