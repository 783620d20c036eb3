"""Algorithm 2 of the multiplier paper: the model descends while the multipliers ascend."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evenhand.constraints.system import Constraints
from evenhand.inputs.atomic import replacing
from evenhand.inputs.checks import Array
from evenhand.multipliers.models import Multipliers
from evenhand.torch.classifier import Loop, make_optimizer
from evenhand.torch.lagrangian import Prices


class Ascent:
    """The multipliers' player, with an optimiser of its own."""

    def __init__(
        self,
        multipliers: Multipliers,
        constraints: Constraints,
        loop: Loop,
        optimizer: Any,
        rate: float | None,
    ) -> None:
        self._prices = Prices(multipliers, constraints).to(loop.rows.device)
        self._optimizer = make_optimizer(optimizer, self._prices, rate or self._prices.pricer.step)
        self._parts: list[Any] = [loop.network, loop.optimizer, self._prices, self._optimizer]
        self._device = loop.rows.device

    def step(self, violations: Array, sample: Array | None) -> Array:
        """The multipliers as they stand, after which they move."""
        multipliers, loss = self._prices(violations, sample)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return multipliers

    def _generator(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """The functions that get and set the random state, which dropout draws from."""
        home = torch if self._device.type == "cpu" else getattr(torch, self._device.type)
        return home.get_rng_state, home.set_rng_state

    def save(self, path: Path, fingerprint: str, record: dict[str, Any]) -> None:
        """Write both players' whole state, with the solver's own `record`."""
        states = [part.state_dict() for part in self._parts]
        content = {"fingerprint": fingerprint, "states": states, "random": self._generator()[0]()}
        with replacing(path) as draft:
            torch.save(content | record, draft)

    def resume(self, path: Path, fingerprint: str) -> dict[str, Any]:
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
            same = content["fingerprint"] == fingerprint
        except Exception as error:  # torch reports damage in many ways
            raise ValueError(
                f"{path} is damaged or no checkpoint. Delete it to start afresh."
            ) from error
        if not same:
            raise ValueError(
                f"The checkpoint {path} is of other data, rules or settings. Delete it, or name another."
            )
        for part, state in zip(self._parts, content["states"], strict=True):
            part.load_state_dict(state)
        self._generator()[1](content["random"])
        return content


def weights_of(loop: Loop) -> dict[str, torch.Tensor]:
    return {
        name: value.detach().to("cpu", copy=True)
        for name, value in loop.network.state_dict().items()
    }


def sampled(count: int, size: int | None, seed: int, step: int) -> Array | None:
    if size is None or size >= count:
        return None
    return np.random.default_rng([seed, step, 1]).choice(count, size, replace=False)
