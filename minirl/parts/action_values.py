"""A network with an output for each discrete choice, for methods that act by taking the best."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from minirl.parts.acting import Acting
from minirl.parts.distributions import normal_noise
from minirl.parts.encoder import Encoder
from minirl.parts.networks import mlp
from minirl.parts.optimizer import assign, flat_values
from minirl.parts.q_networks import Levelled

VALUE_GAIN = 10.0  # dueling: a value sums many rewards, so it must move further than an advantage does


class ActionValues(Levelled):
    """Q as [K, B, A], for an action with K components of `counts` choices. K is 1 for a `Discrete` space.

    Each component picks its own best, so the outputs grow with the sum of the choices and not their product.
    """

    padding: Tensor

    def __init__(self, encoder: Encoder, hidden: Sequence[int], counts: Sequence[int], dueling: bool) -> None:
        super().__init__()
        self.encoder, self.components, self.dueling = encoder, len(counts), dueling
        self.layers = mlp(encoder.size, hidden, len(counts) * (dueling + max(counts)), 0.01, nn.ReLU)
        # A component with fewer than A choices is filled up with values that no maximum picks. They are finite,
        # since a target network averages its buffers.
        padding = [[0.0] * count + [-1e30] * (max(counts) - count) for count in counts]
        self.register_buffer("padding", torch.tensor(padding), persistent=False)

    def forward(self, obs: Tensor, acting: Acting | None = None) -> Tensor:
        q = self.layers(self.encoder(obs, acting))
        if self.components > 1:
            q = q.reshape(len(q), self.components, -1)
        if self.dueling:
            value, advantage = q[..., :1], q[..., 1:]
            q = VALUE_GAIN * value + advantage - advantage.mean(-1, keepdim=True)
        if self.components > 1:
            return (q + (self.level + self.padding)).transpose(0, 1)
        return (q + self.level).unsqueeze(0)

    def perturbed(self, std: float, rng: np.random.Generator) -> AbstractContextManager[None]:
        """Gaussian noise on every weight, inside this block."""
        return self._perturbed(std, rng) if std else nullcontext()

    @contextmanager
    def _perturbed(self, std: float, rng: np.random.Generator) -> Iterator[None]:
        parameters = list(self.parameters())
        clean = flat_values(parameters)
        assign(parameters, clean + std * normal_noise(clean, rng))
        try:
            yield
        finally:
            assign(parameters, clean)  # subtracting the noise again would leave rounding errors
