"""Simultaneous gradient descent on a network and gradient ascent on its Lagrange multipliers.

This is Algorithm 2 of Narasimhan, Cotter, Zhou, Wang and Guo, "Approximate Heavily-Constrained
Learning with Lagrange Multiplier Models" (2020). It seeks a saddle point of their Equation 3,

    L(theta, gamma) = loss(theta) + multipliers(gamma) . violations(theta),

where theta is the network and gamma the multiplier model. `Loop` steps theta, and `Ascent` gamma.
"""

from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evenhand.multipliers.models import Multipliers
from evenhand.rules.constraints.system import Constraints
from evenhand.rules.rates.metrics import function_name
from evenhand.torch.loop import Loop, make_optimizer
from evenhand.utils.atomic import replacing
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot, inverse

PLAIN = int | float | str | None

NEWTON_STEPS = 1.5
"""The length of a scaled step. A learner responds less than a Newton step assumes."""
LOOK_AHEAD = 5
"""The network trains on the multipliers that this many more such steps would give."""
MAX_RATE_GROWTH, MAX_RATE_FACTOR = 1.2, 100
"""How far the learning rate may grow in one step and in all, so that a noisy response cannot run away."""


class DualStep(nn.Module):
    """The multipliers of a fixed set of constraints, and a loss whose descent is their ascent."""

    def __init__(self, multipliers: Multipliers, constraints: Constraints) -> None:
        super().__init__()
        self._multipliers, self._constraints = multipliers, constraints
        self.pricer = multipliers.build_module(constraints)
        self._units = self.pricer.units.double().numpy()

    def forward(
        self, violations: Array, sample: Array | None = None, eased: bool = False
    ) -> tuple[Array, Tensor]:
        """The valid multipliers, of shape (constraints,), and the loss -multipliers . violations.

        With `sample`, only those constraints get a multiplier, scaled up to stand for all. With
        `eased`, the loss has the module's `pull` in the place of the violations.
        """
        model, device = self._multipliers, self.pricer.units.device
        raw = self.pricer(slice(None) if sample is None else torch.as_tensor(sample, device=device))
        active = model.active(self._constraints, violations)
        if active is not None and not active.all():
            raw = raw * raw.new_tensor(active if sample is None else active[sample])
        values = raw.detach().double().cpu().numpy()
        pull, units = (
            part if sample is None else part[sample] for part in (violations, self._units)
        )
        if eased:
            pull = self.pricer.pull(pull, values * inverse(units))
        loss = -(raw @ raw.new_tensor(pull))
        if sample is None:
            valid = self.valid(values, None)
            if not np.array_equal(valid, values) and (active is None or active.all()):
                self.pricer.correct(raw.new_tensor(valid))
            return valid, loss
        scale = len(violations) / len(sample)
        return self.valid(
            np.bincount(sample, scale * values, len(violations)), sample
        ), scale * loss

    def valid(self, wanted: Array, sample: Array | None) -> Array:
        """The valid multipliers nearest to these. Those of a sample need not balance."""
        if sample is None:
            wanted = self._constraints.project(wanted, self._units)
        return self._multipliers.within_radius(np.maximum(wanted, 0))


class Ascent:
    """The multiplier model with its own optimiser. It also saves and restores both players' state."""

    def __init__(
        self, model: Multipliers, constraints: Constraints, loop: Loop, optimizer: Any, rate: Any
    ) -> None:
        """`rate` is a fixed learning rate, or None to scale each step by its effect."""
        self._model, self._scaled = model, not rate
        self._device = loop.rows.device
        self._dual = DualStep(model, constraints).to(self._device)
        self._optimizer = make_optimizer(optimizer, self._dual, rate or self._dual.pricer.step)
        self._parts: list[Any] = [loop.network, loop.optimizer, self._dual, self._optimizer]

    def step(
        self, violations: Array, sample: Array | None, response: Callable[[Array], float]
    ) -> Array:
        """Take one step of ascent, and return the multipliers to train on, of shape (constraints,).

        `response(change)` is how far a change of the multipliers will lower change . violations.
        A Newton step along the optimiser's own direction brings that to 0. Steps scaled to it do not
        depend on the size of the multiplier model, and do not fade as Adagrad's do.

        The network lags behind its multipliers, so the two would circle the saddle point. Looking
        ahead damps that, like the proportional term of `Controller`.
        """
        if not self._scaled:
            return self._ascend(violations, sample)
        (get_state, set_state), parameters = self._generator(), list(self._dual.parameters())
        state, start = get_state(), [parameter.detach().clone() for parameter in parameters]
        before = self._ascend(violations, sample)
        set_state(state)  # the same dropout on both sides of the step
        with torch.no_grad():
            change = self._dual(violations, sample)[0] - before
            answer = response(change)
            if sample is not None and self._model.free:  # only the sample's multipliers have moved
                answer *= len(sample) / len(violations)
            scale = NEWTON_STEPS * abs(dot(violations, change)) / answer if answer > 0 else 1.0
            taken = min(scale, 1.0)
            for parameter, old in zip(parameters, start, strict=True):
                parameter.lerp_(old, 1 - taken)
        for group in self._optimizer.param_groups:
            rate = group["lr"] * min(max(scale, 0.5), MAX_RATE_GROWTH)
            group["lr"] = min(rate, MAX_RATE_FACTOR * self._dual.pricer.step)
        return self._dual.valid(before + (1 + LOOK_AHEAD) * taken * change, sample)

    def _ascend(self, violations: Array, sample: Array | None) -> Array:
        """Take the optimiser's step, and return the multipliers from before it."""
        multipliers, loss = self._dual(violations, sample, self._scaled)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return multipliers

    def signature(self) -> list[Any]:
        """The structure and settings of both players, without their weights and state."""
        network, optimizer, step, own_optimizer = self._parts
        return [
            *(_structure(part) for part in (*network.modules(), *step.pricer.modules())),
            [buffer.cpu().numpy() for buffer in step.buffers()],
            *((type(one).__name__, repr(one.defaults)) for one in (optimizer, own_optimizer)),
        ]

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
        """Restore both players from a checkpoint of this very run, and return its content."""
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
            same = content["fingerprint"] == fingerprint
        except Exception as error:  # torch reports damage in many ways
            message = f"{path} is damaged or no checkpoint. Delete it to start afresh."
            raise ValueError(message) from error
        if not same:
            raise ValueError(
                f"The checkpoint {path} is of other data, rules or settings. Delete it, or name another."
            )
        for part, state in zip(self._parts, content["states"], strict=True):
            part.load_state_dict(state)
        self._generator()[1](content["random"])
        return content


def _structure(module: torch.nn.Module) -> list[Any]:
    """A layer's class, code, settings and shapes. Objects among its settings count by their names."""
    settings = {
        name: value if isinstance(value, PLAIN) else function_name(value)
        for name, value in vars(module).items()
        if name != "training" and not name.startswith("_")
    }
    if code := getattr(type(module).forward, "__code__", None):
        code = code.co_code, code.co_names, [c for c in code.co_consts if isinstance(c, Real)]
    shapes = [tuple(parameter.shape) for parameter in module.parameters(recurse=False)]
    return [type(module).__name__, repr(code), repr(settings), shapes]


def weights_of(loop: Loop) -> dict[str, torch.Tensor]:
    """A copy of the network's weights on the CPU."""
    state = loop.network.state_dict()
    return {name: value.detach().to("cpu", copy=True) for name, value in state.items()}


def sampled(count: int, size: int | None, seed: int, step: int) -> Array | None:
    """The `size` out of `count` constraints that this step reads, or None for all of them."""
    if size is None or size >= count:
        return None
    return np.random.default_rng([seed, step, 1]).choice(count, size, replace=False)
