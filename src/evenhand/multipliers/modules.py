"""Multiplier models as torch modules. Imported only when one is needed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evenhand.utils.checks import Array
from evenhand.utils.numeric import inverse

Index = Tensor | slice
CHUNK = 1 << 16
"""The rows that a network scores at once, which bounds the memory of its activations."""


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from this seed, and leave the user's own random state as it was."""
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(devices=devices):
        torch.manual_seed(seed)
        yield


def perceptron(width: int, hidden: Sequence[int], outputs: int = 1) -> nn.Sequential:
    """A ReLU network from `width` inputs to `outputs` outputs."""
    sizes = [width, *hidden]
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], outputs))


def _floats(values: Array | None) -> Tensor | None:
    return None if values is None else torch.as_tensor(values, dtype=torch.float32)


class MultiplierModule(nn.Module):
    """Non-negative multipliers: of the fixed constraints at `index`, or of those with `features`.

    `units` has, for each constraint, the multiplier that a raw output of 1 stands for.
    """

    units: Tensor | None
    step: float
    """The learning rate from which this model starts."""

    def __init__(self, units: Array | None) -> None:
        super().__init__()
        self.register_buffer("units", _floats(units), persistent=False)

    def forward(self, index: Index = slice(None), features: Tensor | None = None) -> Tensor:
        raw = self.raw(index, features)
        return raw if self.units is None else raw * self.units[index]

    def raw(self, index: Index, features: Tensor | None) -> Tensor:
        raise NotImplementedError

    def pull(self, violations: Array, outputs: Array) -> Array:
        """How hard each constraint pulls on its raw output."""
        return violations

    def correct(self, multipliers: Tensor) -> None:
        """Set the parameters to give these multipliers, if the model is able to."""


class Lookup(MultiplierModule):
    """A parameter for each part of the constraints; with no parts, one for all."""

    parts: Tensor | None
    step = 0.1

    def __init__(self, parts: Array | None, units: Array | None) -> None:
        super().__init__(units)
        index = None if parts is None else torch.as_tensor(parts)
        self.register_buffer("parts", index, persistent=False)
        count = 1 if parts is None else int(parts.max(initial=-1)) + 1
        self.values = nn.Parameter(torch.zeros(count))

    def raw(self, index: Index, features: Tensor | None) -> Tensor:
        self.values.data.clamp_(min=0)  # the projection that follows the optimiser's last step
        return self.values if self.parts is None else self.values[self.parts[index]]

    def correct(self, multipliers: Tensor) -> None:
        if self.parts is not None and self.units is not None:
            totals = torch.zeros(2, len(self.values), device=multipliers.device)
            totals.index_add_(1, self.parts, torch.stack([multipliers, self.units]))
            self.values.data.copy_(totals[0] / totals[1].clamp(min=1e-30))


class NetworkModule(MultiplierModule):
    """The absolute output of a network. Clipping would leave a negative output with no gradient."""

    features: Tensor | None

    def __init__(
        self, module: nn.Module | None, hidden: Sequence[int], inputs: Any, units: Array | None
    ) -> None:
        """`inputs` is the fixed constraints' features or, for a stream, the width of its features."""
        super().__init__(units)
        features, width = (None, inputs) if units is None else (inputs, inputs.shape[1])
        self.register_buffer("features", _floats(features), persistent=False)
        self.step = 0.1 if module is None and not hidden else 0.03
        if module is not None:
            self.network = module if features is None else deepcopy(module)
        elif width is None:
            raise ValueError(
                "Give n_features: the width of the features that the multipliers read."
            )
        else:
            self.network = perceptron(width, hidden)
            weight, bias = self.network[-1].parameters()
            weight.data.mul_(0.1)
            bias.data.fill_(0.05)
        if self.features is not None:
            self.raw(slice(2), None)  # lazy layers take their shape here

    def raw(self, index: Index, features: Tensor | None) -> Tensor:
        features = features if self.features is None else self.features[index]
        if features is None:
            raise ValueError("These multipliers read each constraint's features: pass features.")
        output = self.network(features)
        if output.numel() != len(features):
            raise ValueError(
                f"A multiplier module must give one number a constraint, got {tuple(output.shape)}."
            )
        return output.reshape(-1).abs()

    def pull(self, violations: Array, outputs: Array) -> Array:
        """A constraint with slack pulls the less, the nearer its output is to 0.

        Otherwise the many that want no multiplier would drown out the few that are violated.
        """
        return np.maximum(violations, -outputs)


class Extended(MultiplierModule):
    """A module's multipliers, followed by `more` that are free."""

    def __init__(self, own: MultiplierModule, more: int) -> None:
        assert own.units is not None
        super().__init__(np.r_[own.units.numpy(), np.ones(more)])
        self.own, self.rest = own, Lookup(np.arange(more), np.ones(more))
        self.step, self._count = own.step, len(own.units)

    def raw(self, index: Index, features: Tensor | None) -> Tensor:
        if isinstance(index, slice):
            return torch.cat([self.own.raw(index, None), self.rest.raw(index, None)])
        own = self.own.raw(index.clamp(max=self._count - 1), None)
        rest = self.rest.raw((index - self._count).clamp(min=0), None)
        return torch.where(index < self._count, own, rest)

    def pull(self, violations: Array, outputs: Array) -> Array:
        return self.own.pull(violations, outputs)

    def correct(self, multipliers: Tensor) -> None:
        self.own.correct(multipliers[: self._count])


class NetworkProjection:
    """An approximate projection onto a network's outputs.

    Each call takes a few steps of Adam on sum((output - wanted)^2 / gain), from the weights that the
    last call left. Past `BATCH` constraints, each step reads a random sample of them.
    """

    STEPS, BATCH = 15, 4096
    """Few steps suffice, because the target moves little from one call to the next."""

    def __init__(self, module: NetworkModule, seed: int) -> None:
        self._module, self._random = module, np.random.default_rng(seed)
        assert module.units is not None
        self._squared_units = module.units.double().numpy() ** 2
        self._optimizer = torch.optim.Adam(module.parameters(), lr=0.1 * module.step)

    def state_dict(self) -> list[Any]:
        return deepcopy([part.state_dict() for part in (self._module, self._optimizer)])

    def load_state_dict(self, state: list[Any]) -> None:
        self._module.load_state_dict(state[0])
        self._optimizer.load_state_dict(deepcopy(state[1]))

    def __call__(self, wanted: Array, gain: Array) -> Array:
        weights = inverse(gain)
        # The loss is in the network's own units, however small the multipliers are.
        weights = weights / ((weights * self._squared_units).mean() or 1)
        target, weight = torch.as_tensor(np.array([wanted, weights], np.float32))
        for _ in range(self.STEPS):
            index: Index = slice(None)
            if len(wanted) > self.BATCH:
                index = torch.as_tensor(self._random.integers(len(wanted), size=self.BATCH))
            self._optimizer.zero_grad()
            (weight[index] * (self._module(index) - target[index]) ** 2).sum().backward()
            self._optimizer.step()
        with torch.no_grad():
            chunks = [self._module(slice(k, k + CHUNK)) for k in range(0, len(wanted), CHUNK)]
        return torch.cat(chunks).double().numpy()
