"""The loop that trains a network, and the trained network."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evenhand.data.features import Encoder, TableEncoder
from evenhand.data.tables import DataTable
from evenhand.models.base import Model
from evenhand.models.layers import ACTIVATIONS, LayeredModel, network_input
from evenhand.multipliers.modules import CHUNK, perceptron
from evenhand.torch.lagrangian import SURROGATES, surrogate_loss
from evenhand.utils.checks import Array, check_choice, check_count


class Loop:
    """A network with its training rows and optimiser. Batches depend only on the seed and the step.

    With three or more classes, `width` is their number, and the network has an output for each.
    """

    def __init__(
        self,
        settings: Any,
        features: DataTable,
        seed: int,
        width: int = 1,
        person: Array | None = None,
    ) -> None:
        check_choice("loss", settings.loss, list(SURROGATES))
        if width > 1 and settings.loss != "logistic":
            raise ValueError(
                f"loss={settings.loss!r} is for two classes, and y has {width}. Use 'logistic'."
            )
        self._width = width
        check_count("steps", settings.steps)
        self._settings, self._seed, self.loss = settings, seed, settings.loss
        as_is = settings.module is not None and features.names is None
        self._encoder = None if as_is else TableEncoder().fit(features.native(), person=person)
        self.rows = self.inputs(features)
        size = len(features) if settings.batch_size is None else settings.batch_size
        self.batch_size = min(check_count("batch_size", size), len(features))
        hidden = [check_count("Each of hidden", size) for size in settings.hidden]
        network = settings.module
        network = perceptron(self.rows.shape[1], hidden, width) if network is None else network
        self.network = deepcopy(network).to(settings.device)
        self.scores(self.rows[:2])  # lazy layers take their shape here
        usual = 0.002 if hidden or settings.module is not None else 0.02
        learning_rate = settings.learning_rate or usual
        self.optimizer = make_optimizer(settings.optimizer, self.network, learning_rate)
        self._order: tuple[int, Tensor] | None = None

    def tensor(self, values: Array) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._settings.device)

    def inputs(self, features: DataTable) -> Tensor:
        return self.tensor(network_input(self._encoder, features))

    def step(self, step: int, signed: Tensor) -> None:
        """Take a step on one batch of the surrogate loss with these signed weights of all rows."""
        rows = self._batch(step)
        self.optimizer.zero_grad()
        scores = self.network(self.rows[rows])
        if self._width == 1:
            surrogate_loss(signed[rows], scores.reshape(-1), self.loss).backward()
        else:  # see `tasks.classes`
            rewards = signed[rows].amax(dim=1, keepdim=True) - signed[rows]
            nn.functional.cross_entropy(scores, rewards).backward()
        self.optimizer.step()

    def follow(self, rows: Array | slice, slopes: Callable[[Array], Array]) -> None:
        """Take a step on a loss whose gradient in the scores of these rows is `slopes(scores)`."""
        self.optimizer.zero_grad()
        scores = self.network(self.rows[rows]).reshape(-1)
        scores.backward(self.tensor(slopes(scores.detach().double().cpu().numpy())) / len(scores))
        self.optimizer.step()

    def batch_index(self, step: int, batches: int) -> int:
        """Which of some fixed batches this step takes. They are shuffled in each epoch."""
        epoch, position = divmod(step, batches)
        return int(np.random.default_rng([self._seed, epoch]).permutation(batches)[position])

    def batch(self, step: int) -> Array | slice:
        """The rows that `step` would take."""
        rows = self._batch(step)
        return rows if isinstance(rows, slice) else rows.cpu().numpy()

    def _batch(self, step: int) -> Tensor | slice:
        if self.batch_size == len(self.rows):
            return slice(None)
        epoch, position = divmod(step, len(self.rows) // self.batch_size)
        if self._order is None or self._order[0] != epoch:
            order = np.random.default_rng([self._seed, epoch]).permutation(len(self.rows))
            self._order = epoch, torch.as_tensor(order, device=self._settings.device)
        return self._order[1][position * self.batch_size : (position + 1) * self.batch_size]

    def scores(self, rows: Tensor) -> Array:
        scores = _evaluate(self.network, rows, self._width)
        self.network.train()
        return scores

    def model(self, state: dict[str, Tensor]) -> Model:
        """The network with these weights.

        It becomes plain arrays where its layers allow, so that it can be archived and can predict
        without torch.
        """
        network = deepcopy(self.network).cpu()
        network.load_state_dict(state)
        layers: list[Any] = []
        for layer in network if type(network) is nn.Sequential else [network]:
            if type(layer) is nn.Linear:
                weight = layer.weight.detach().double().numpy()
                bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()
                layers.append((weight, bias.double().numpy()))
            elif type(layer) in (getattr(nn, name) for name in ACTIVATIONS):
                layers.append(type(layer).__name__)
            elif type(layer) not in (nn.Dropout, nn.Identity):
                return ModuleModel(self._encoder, network, self._width)
        return LayeredModel(self._encoder, layers)


@dataclass(frozen=True)
class ModuleModel(Model):
    """A user's module that is more than plain layers. It can be pickled but not archived."""

    encoder: TableEncoder | None
    module: nn.Module
    width: int = 1

    @property
    def input_encoder(self) -> Encoder | None:
        return self.encoder.encoder_ if self.encoder else None

    def trained(self, kind: str) -> Any:
        return self.module if kind == "module" else super().trained(kind)

    def scores(self, features: DataTable) -> Array:
        rows = torch.tensor(network_input(self.encoder, features), dtype=torch.float32)
        return _evaluate(self.module, rows, self.width)


def _evaluate(network: nn.Module, rows: Tensor, width: int) -> Array:
    network.eval()
    with torch.no_grad():
        scores = torch.cat([network(chunk).reshape(-1) for chunk in rows.split(CHUNK)])
    if len(scores) != len(rows) * width:
        counts = f"{len(scores)} for {len(rows)} rows"
        wanted = "one logit a row" if width == 1 else f"a logit for each of the {width} classes"
        raise ValueError(f"module must give {wanted}, but gives {counts}.")
    if not scores.isfinite().all():
        raise ValueError(
            "The network's scores are not finite. Lower learning_rate, or fill in missing feature values."
        )
    return (scores if width == 1 else scores.reshape(-1, width)).double().cpu().numpy()


def make_optimizer(choice: Any, module: nn.Module, learning_rate: float) -> torch.optim.Optimizer:
    """An optimiser of the module's parameters, from a name in `torch.optim` or from a class."""
    if isinstance(choice, str):
        kinds = [name for name, kind in vars(torch.optim).items() if isinstance(kind, type)]
        check_choice("optimizer", choice, kinds)
        choice = getattr(torch.optim, choice)
    return choice(module.parameters(), lr=learning_rate)
