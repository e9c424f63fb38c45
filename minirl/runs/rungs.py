"""The ladder that `probe` climbs: each rung's task, its right answer, and what a failure points to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from minirl.envs.probes import Quiz, Script, seen_as
from minirl.parts.agent import Agent

GAMMA = 0.5  # far from 1, so that a missing or doubled discount shows
VALUE_TOLERANCE, ACTION_TOLERANCE = 0.15, 0.25
UNEVEN = spaces.Box(np.array([0, -0.1], np.float32), np.array([5, 0.1], np.float32))


@dataclass(frozen=True)
class Task:
    make: Callable[[], gym.Env]
    judge: Callable[[Agent], tuple[bool, str]]  # did it pass, and what was seen


@dataclass(frozen=True)
class Rung:
    name: str
    tasks: Callable[[gym.Space], Sequence[Task]]
    points_to: str
    needs_critic: bool = False
    needs_real_actions: bool = False


def values(
    episodes: Sequence[Sequence[tuple[int, float]]], expected: dict[int, float], cut_off: bool = False
) -> Callable[[gym.Space], list[Task]]:
    def judge(agent: Agent) -> tuple[bool, str]:
        agent.reset()
        found = [agent.value(seen_as(state)) for state in expected]
        passed = np.allclose(found, list(expected.values()), rtol=0, atol=VALUE_TOLERANCE)
        return passed, f"V = {_listed(found)}; expected {_listed(expected.values())}"

    return lambda space: [Task(lambda: Script(space, episodes, cut_off), judge)]


def quiz(space: gym.Space, answers: Sequence[Any], delayed: bool = False) -> Task:
    def judge(agent: Agent) -> tuple[bool, str]:
        env, actions = Quiz(space, answers), []
        for state in range(len(answers)):
            agent.reset()
            actions.append(agent.act(seen_as(state), deterministic=True))
        passed = all(env.miss(state, action) <= ACTION_TOLERANCE for state, action in enumerate(actions))
        return passed, f"action {_listed(np.ravel(actions))}; expected {_listed(np.ravel(answers))}"

    return Task(lambda: Quiz(space, answers, delayed), judge)


def choices(*keys: Sequence[int], delayed: bool = False) -> Callable[[gym.Space], list[Task]]:
    """A quiz for each key, which lists each state's answer as 0 or 1. Real answers are −0.5 and 0.5."""

    def tasks(space: gym.Space) -> list[Task]:
        real = isinstance(space, spaces.Box)
        return [quiz(space, [[bit - 0.5] if real else bit for bit in key], delayed) for key in keys]

    return tasks


def _listed(numbers: Any) -> str:
    return ", ".join(f"{round(float(number), 2) + 0:g}" for number in numbers)


CONSTANT = Rung(
    "constant reward",
    values([[(0, 1.0)]], {0: 1.0}),
    "One step pays 1 and the episode terminates. A value near 2 means that the target bootstraps past a "
    "termination. Otherwise look at the critic's loss, its sign, whether an optimiser steps the critic, and "
    "whether any other loss reaches it.",
    needs_critic=True,
)
BY_OBSERVATION = Rung(
    "reward by observation",
    values([[(0, 1.0)], [(1, -1.0)]], {0: 1.0, 1: -1.0}),
    "One observation pays 1 and another −1. The critic learns a constant but cannot tell them apart: look for "
    "[B] broadcast against [B, 1] in its loss, or observations and targets that are out of step.",
    needs_critic=True,
)
DELAYED = Rung(
    "delayed reward",
    values([[(0, 0.0), (1, 1.0)]], {0: GAMMA, 1: 1.0}),
    "The second of two steps pays 1, so the first is worth γ. Value does not pass backwards correctly: look at "
    "the discount, at s used for s′, or at a target network that never moves.",
    needs_critic=True,
)
BY_ACTION = Rung(
    "reward by action",
    choices([1], [0]),  # both ways, since an agent that learns nothing gets one of them right
    "One action pays more than the rest. The policy does not follow the reward: look at the sign of its loss "
    "and of the advantage, at whether it explores, and at whether an optimiser steps it.",
)
ACTION_BY_OBSERVATION = Rung(
    "action by observation",
    choices([0, 1, 1, 0]),
    "The best action depends on the observation. The policy finds one action for all: look at whether it reads "
    "the observation, and whether observations, actions and advantages are still in the same order.",
)
DELAYED_WITHOUT_CRITIC = Rung(
    "delayed reward",
    choices([0, 1], [1, 0], delayed=True),
    "The first action decides the reward of the second step. An action gets no credit for what comes later: "
    "look at how returns are summed, and in which direction.",
)
TIME_LIMIT = Rung(
    "time limit",
    values([[(0, 1.0)] * 2], {0: 1 / (1 - GAMMA)}, cut_off=True),
    "Every step pays 1 for ever, but episodes are truncated after two. A low value means that truncated is "
    "treated as terminated. Only terminated may cut the bootstrap.",
    needs_critic=True,
)
START_STATE = Rung(
    "distinct start state",
    values([[(0, -2.0), (1, 1.0), (1, 1.0)]], {0: -2 + GAMMA / (1 - GAMMA), 1: 1 / (1 - GAMMA)}, cut_off=True),
    "A costly first step leads to a state that pays 1 for ever, until it is truncated. The next episode leaks "
    "into this one: s′ is the observation after the reset, or a sum of rewards runs on past the truncation.",
    needs_critic=True,
)
BOUNDS = Rung(
    "uneven action bounds",
    lambda _: [quiz(UNEVEN, [[4, -0.05]])],
    "One axis runs from 0 to 5 and the other from −0.1 to 0.1. Look at the scaling of actions: it is missing, "
    "done twice or the same for both axes, or the action that is learned from is not the one that was chosen.",
    needs_real_actions=True,
)


def ladder(has_critic: bool) -> list[Rung]:
    """Without a critic, a delay can only be tested through the policy, and so after the policy's own rungs."""
    policy = [BY_ACTION, ACTION_BY_OBSERVATION]
    middle = [DELAYED, *policy] if has_critic else [*policy, DELAYED_WITHOUT_CRITIC]
    return [CONSTANT, BY_OBSERVATION, *middle, TIME_LIMIT, START_STATE, BOUNDS]
