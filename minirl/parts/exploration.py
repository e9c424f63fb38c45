"""Random actions that are held for a while."""

import numpy as np

from minirl.parts.actions import Actions

LONGEST_HOLD = 32
MEAN_HOLD = 8.5  # of the whole part of LONGEST_HOLD to a uniform power


class HeldActions:
    """Now and then replaces a copy's action by a random one, and repeats that for 1 to 31 steps.

    Fresh noise at every step cancels itself out, so it never builds up a swing or crosses a room.
    """

    def __init__(self, actions: Actions, copies: int, rng: np.random.Generator) -> None:
        self.actions, self.rng = actions, rng
        self._steps_left = np.zeros(copies, np.int64)
        self._held: np.ndarray | None = None

    def mix(self, action: np.ndarray, first: np.ndarray, share: float) -> np.ndarray:
        """`action`, with about `share` of the steps spent in holds. A hold ends with its episode."""
        count, rng = len(action), self.rng
        self._steps_left[first] = 0
        starting = (self._steps_left <= 0) & (rng.random(count) < share / (share + MEAN_HOLD * (1 - share)))
        if self._held is None:
            self._held = action.copy()
        if starts := int(np.count_nonzero(starting)):
            self._steps_left[starting] = LONGEST_HOLD ** rng.random(starts)
            self._held[starting] = self.actions.random(starts, rng)
        holding = self._steps_left > 0
        self._steps_left -= holding
        return np.where(holding.reshape(-1, *[1] * (action.ndim - 1)), self._held, action)
