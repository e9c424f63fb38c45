"""Arrays to tensors and back. On the CPU they share memory, and even a move to nowhere is worth skipping."""

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor if device == CPU else tensor.to(device)


def to_array(tensor: Tensor) -> np.ndarray:
    return tensor.numpy() if tensor.is_cpu and not tensor.requires_grad else tensor.numpy(force=True)
