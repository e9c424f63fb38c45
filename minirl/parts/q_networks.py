"""Action-value critics, and the slow copies that their targets come from."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from minirl.parts.acting import Acting
from minirl.parts.actions import Actions
from minirl.parts.encoder import Encoder
from minirl.parts.layers import Layers, Network, StackedLinear
from minirl.parts.observations import Observations

Online = TypeVar("Online", bound=nn.Module)


class Levelled(Network):
    """A critic that adds one number, `level`, to all its values."""

    level: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("level", torch.zeros(()))

    def recentre(self, q: Tensor, target: Tensor, weight: Tensor | None, threshold: float | None = None) -> Tensor:
        """Move `level` by the mean error of `q`, and return `q` as it would now be.

        The layers are left only the differences to learn. Made to produce values near −100 themselves, ReLU
        layers rate every unfamiliar state lower still, and the agent stays where it is. The errors get the batch's
        `weight` and Huber's `threshold`, as in the loss, or the level and the layers would pull against each other.
        """
        errors = target - q.detach()
        if threshold is not None:
            errors = errors.clamp(-threshold, threshold)
        shift = errors.mean() if weight is None else (errors * weight).mean() / weight.mean()
        shift = shift.nan_to_num(0.0, 0.0, 0.0)  # the loss will report a NaN
        self.level.add_(shift)
        return q + shift


class QNetworks(Levelled):
    """`count` critics on one encoder. `extra` counts inputs appended to the observation.

    With an action the result is [count, B]. For discrete actions it may be left out, giving [count, B, A].
    """

    def __init__(
        self,
        observations: Observations,
        actions: Actions,
        hidden: Sequence[int],
        count: int = 2,
        extra: int = 0,
        recurrent: bool = False,
    ) -> None:
        super().__init__()
        self.count, self.discrete = count, actions.kind == "discrete"
        self.encoder = Encoder(observations, recurrent, extra, note="memory_of_critics")
        sizes = [self.encoder.size + actions.size, *hidden, actions.counts[0] if self.discrete else 1]
        layers = [module for pair in pairwise(sizes) for module in (StackedLinear(count, *pair), nn.ReLU())]
        self.layers = Layers(*layers[:-1])

    def forward(self, obs: Tensor, action: Tensor | None = None, acting: Acting | None = None) -> Tensor:
        features = self.encoder(obs, acting)
        if action is not None and not self.discrete:
            features = torch.cat([features, action], dim=-1)
        stacked = features.expand(self.count, -1, -1) if self.count > 1 else features.unsqueeze(0)
        q = self.layers(stacked) + self.level
        if action is None:
            return q
        return (q.gather(-1, action.expand(self.count, -1).unsqueeze(-1)) if self.discrete else q).squeeze(-1)

    def remember(self, obs: Tensor, acting: Acting) -> None:
        """Keep the critics' own memory in step while a policy acts, so that `agent.value` knows the past."""
        if self.encoder.memory is not None and len(obs) == 1:
            self.encoder(obs, acting)


class Target(Network, Generic[Online]):
    """A copy of a network that takes no gradient and trails the original. Make it after moving that one."""

    def __init__(self, online: Online) -> None:
        super().__init__()
        self.network = copy.deepcopy(online).requires_grad_(False)
        self._weights: list[Tensor] = [*self.network.parameters(), *self.network.buffers()]
        self._online_weights: list[Tensor] = [*online.parameters(), *online.buffers()]
        self._synced_at: int | None = None

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return self.network(*inputs, **options)

    @torch.no_grad()
    def follow(self, rate: float) -> None:
        """target ← target + rate (online − target). A rate of 1 is a hard copy."""
        torch._foreach_lerp_(self._weights, self._online_weights, rate)

    def sync(self, steps: int, period: int, rate: float) -> None:
        """Follow at `rate` once for each `period` environment steps that have passed; the agent is at `steps`."""
        times = 0 if self._synced_at is None else steps // period - self._synced_at // period
        self._synced_at = steps
        if times:
            self.follow(1 - (1 - rate) ** times)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self._synced_at is not None:  # only for a target that is synced, so that others' files need not have it
            destination[f"{prefix}synced_at"] = torch.tensor(self._synced_at)

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        steps = state.pop(f"{prefix}synced_at", None)
        self._synced_at = None if steps is None else int(steps)
