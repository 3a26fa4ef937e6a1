"""The rules about behaviour, on scripted players, so that each case is exactly the one that it names."""

import numpy as np
import pytest
from reward_envs import approach, hover, shuttle
from run_kit import ROOT

from rlviz.envs import Environment
from rlviz.training.behaviour.arena import Arena
from rlviz.training.behaviour.constant import constant_policy
from rlviz.training.behaviour.endings import Endings
from rlviz.training.behaviour.farming import farming
from rlviz.training.behaviour.habits import habits
from rlviz.training.behaviour.quitting import beats_quitting, quitting
from rlviz.training.evaluation.episodes import Stage
from rlviz.training.evaluation.references import player_of

CRANE, LEDGE, KILN = (f"{ROOT}/tests/reward_envs.py:{name}" for name in ("Crane", "Ledge", "Kiln"))


def arena_of(name, policy, budget=2_000, **arguments):
    return Arena(Stage(Environment(name, arguments, action_form="reals")), player_of(policy), list(range(12)), budget)


def signs(arena, rivals=()):
    endings = Endings(arena)
    found = [farming(arena, endings), quitting(arena, endings), constant_policy(arena, endings, rivals)]
    return {sign.code: sign for sign in found if sign}


def real(policy):
    return lambda observation: [policy(observation) - 1]


def balance(observation):
    return int(observation[2] + 0.5 * observation[3] + 0.02 * observation[0] + 0.05 * observation[1] > 0)


@pytest.mark.parametrize("form", [{}, {"clock": True}, {"success": True}, {"real": True}])
@pytest.mark.parametrize(
    ("pay", "policy", "code"),
    [
        ("forward only", shuttle, "reward_loop"),
        ("distance covered", shuttle, "reward_loop"),
        ("nearness", hover, "pays_to_linger"),
    ],
)
def test_farming_is_named_with_its_steps_beside_a_real_finish(pay, policy, code, form):
    found = signs(arena_of(CRANE, real(policy) if "real" in form else policy, pay=pay, **form))
    assert list(found) == [code]
    _, message, episode, (first, last), (name, finish) = found[code]
    assert (name, finish.seed, finish.terminated, episode.terminated) == ("finishing", episode.seed, True, False)
    assert abs(finish.features[-1, 1]) < 0.3
    assert finish.total < episode.total
    assert abs(episode.features[first, 0] - episode.features[last + 1, 0]) < 2
    assert last - first > 30
    assert f"From step {first} to {last} " in message
    assert f"{episode.rewards[first : last + 1].sum():.3g} in" in message
    assert f"finishing in {len(finish)} steps returns {finish.total:.3g}," in message
    assert "lead" not in message


@pytest.mark.parametrize(
    ("arguments", "policy", "code", "doubt"),
    [
        ({"pay": "nearness", "prize": 0}, hover, "pays_to_linger", "taken for the goal"),
        ({"pay": "forward only", "prize": 40}, shuttle, "reward_loop", "finishing may pay more"),
        (
            {"pay": "nearness", "clock": True},
            lambda seen: hover(seen) if seen[2] > 4 else approach(seen),
            "pays_to_linger",
            "before it finishes",
        ),
    ],
)
def test_weaker_evidence_is_called_a_lead(arguments, policy, code, doubt):
    message = signs(arena_of(CRANE, policy, **arguments))[code].message
    assert "This is only a lead" in message
    assert doubt in message


@pytest.mark.parametrize(
    ("name", "arguments", "policy"),
    [
        (CRANE, {"pay": "progress"}, approach),
        (CRANE, {"pay": "progress"}, shuttle),
        (CRANE, {"pay": "progress", "success": True}, hover),
        (CRANE, {"pay": "holding"}, hover),
        (CRANE, {"pay": "forward only"}, approach),
        (CRANE, {"pay": "nearness", "prize": 100}, hover),
        (CRANE, {"pay": "progress"}, lambda seen: 2),
        (LEDGE, {"fall": 100}, lambda seen: 2),
        (LEDGE, {"prize": 30}, lambda seen: 2),
        ("CartPole-v1", {}, balance),
        ("MountainCar-v0", {}, lambda seen: 2 * int(seen[1] >= 0)),
    ],
)
def test_a_sound_reward_gets_no_finding_even_from_a_poor_agent(name, arguments, policy):
    assert signs(arena_of(name, policy, **arguments)) == {}


def test_quitting_is_named_where_failing_beats_finishing():
    sign = signs(arena_of(LEDGE, lambda seen: 2))["pays_to_quit"]
    assert (sign.episode.total, sign.beside[0], sign.beside[1].features[-1, 0]) == (-4, "finishing", 12)
    assert "after 1 step, and returns -4." in sign.message


@pytest.mark.parametrize(("is_real", "action", "label"), [(False, 2, "right"), (True, [1.0], "winch 1")])
def test_a_fixed_action_is_named_with_what_it_returns(is_real, action, label):
    arena = arena_of(CRANE, lambda seen: action, pay="signed", real=is_real)
    message = signs(arena)["constant_policy"].message
    assert f'"{label}" returns {np.mean([one.total for one in arena.own]):.0f},' in message
    assert "only a lead" in message


def test_a_fixed_action_is_no_finding_where_a_reference_does_far_better():
    assert signs(arena_of(CRANE, lambda seen: 2, pay="signed"), rivals=[[5_000.0] * 12]) == {}


def test_the_sentences_give_the_endings_the_driven_features_and_the_unused_actions():
    arena = arena_of(CRANE, lambda seen: 2, pay="signed")
    ends, *features, actions = habits(arena, Endings(arena))
    hooks = [one.features[0, 0] + 24 for one in arena.own]  # The median of the last five observations.
    assert ends == "All 12 episodes ran out of time after 50 steps."
    assert any('"hook_m"' in one and f"ends at {min(hooks):.3g} to {max(hooks):.3g}." in one for one in features)
    assert actions == 'It takes "right" in 100% of its steps. It never uses "left" or "hold".'
    arena = arena_of(CRANE, real(approach), real=True, success=True)
    ends, *_, actions = habits(arena, Endings(arena))
    assert ends.startswith("All 12 episodes terminated with success after")
    assert '"winch" is -1 to 1, and at its' in actions


def test_the_sentences_say_which_feature_follows_which():
    arena = arena_of(KILN, lambda seen: [np.clip(seen[1] / 13 + seen[1] - seen[0], 0, 100)])
    ends = [one.features[-1, 0] - one.features[-1, 1] for one in arena.own]
    assert max(np.abs(ends)) < 1
    assert habits(arena, Endings(arena))[1].startswith('The difference "heat − target" starts at -8')


@pytest.mark.parametrize(("signed", "expected"), [(True, ["constant_policy"]), (False, [])])
def test_an_agent_on_its_way_to_a_fixed_action_is_named_only_if_nothing_improves_on_that(signed, expected):
    assert list(signs(arena_of(KILN, lambda seen: [70.0 if signed else seen[1] / 13], signed=signed))) == expected


@pytest.mark.parametrize(("prize", "action", "expected"), [(30, 1, True), (2, 1, False), (30, 2, False)])
def test_an_agent_that_goes_on_and_earns_more_refutes_that_it_pays_to_quit(prize, action, expected):
    arena = arena_of(LEDGE, lambda seen: action, prize=prize)
    assert beats_quitting(arena, Endings(arena)) == expected


def test_a_reference_shows_what_finishing_pays():
    arena = arena_of(CRANE, hover, pay="nearness")
    arena.references = [player_of(approach)]
    _, finish = signs(arena)["pays_to_linger"].beside
    assert finish.total == arena.play(player_of(approach), finish.seed).total


def test_an_exact_loop_is_a_lead_where_no_finish_is_found():
    sign = signs(arena_of(CRANE, shuttle, budget=600, pay="forward only", reach=0))["reward_loop"]
    assert sign.beside is None
    assert "only a lead: no way to finish was found" in sign.message
