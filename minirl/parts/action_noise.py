"""Exploration for a policy that gives one real action for each state."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from minirl.parts.acting import Acting
from minirl.parts.collector import Collector
from minirl.parts.config import NonNegative, Rate, Whole
from minirl.parts.distributions import normal_noise
from minirl.parts.equation import equation
from minirl.parts.rollout import Rollout
from minirl.parts.transfer import to_device


@dataclass(frozen=True)
class ActionNoiseConfig:
    """The settings of a deterministic policy that has to explore."""

    warmup_steps: Whole = 1000  # random actions and no learning, for this many steps
    explore_steps: Whole = 10_000  # held random actions take a share of the steps that falls from 1 to 0 over this many
    action_noise: NonNegative = 0.3  # σ of each step's fresh noise, where an action's bounds are ±1
    noise_kind: Literal["gaussian", "ou"] = "gaussian"  # independent at each step, or Ornstein-Uhlenbeck
    noise_decay: Rate = 0.15  # θ: the share of Ornstein-Uhlenbeck noise that fades at each step


@equation
def ornstein_uhlenbeck(previous: Tensor, fresh: Tensor, first: Tensor, decay: float) -> Tensor:
    """Noise that lingers, and starts from 0 in each episode. `first` is [N], and the others are [N, D].

        x ← (1 − θ) x + σ ε

    `fresh` is σ ε. The spread of x settles at σ / √(θ (2 − θ)), so it is wider than σ.
    """
    return (1 - decay) * previous * ~first.unsqueeze(-1) + fresh


def with_noise(action: Tensor, acting: Acting, config: ActionNoiseConfig) -> Tensor:
    """Clipped here, so that the buffer holds the action that the environment was given."""
    if acting.deterministic:
        return action
    noise = config.action_noise * normal_noise(action, acting.rng)
    if config.noise_kind == "ou":
        previous, first = acting.notes.get("noise", noise * 0), to_device(acting.first, action.device)
        noise = acting.notes["noise"] = ornstein_uhlenbeck(previous, noise, first, config.noise_decay)
    return (action + noise).clamp(-1, 1)


def explore(collector: Collector, steps: int, config: ActionNoiseConfig) -> Rollout:
    """Collect at random during the warm-up, and with held random actions for a while after it."""
    taken = collector.agent.steps
    held = 1 - taken / config.explore_steps if taken < config.explore_steps else 0.0
    return collector.collect(steps, random=taken < config.warmup_steps, held=held)
