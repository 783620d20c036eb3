"""Networks under rules, their checkpoints, and the Lagrangian in a user's own loop."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import GAP, assert_near_the_best, fit, fit_with, gap
from torch import nn

import evenhand as eh
from evenhand.multipliers import Common, Linear, Network
from evenhand.solvers import Gradient
from evenhand.torch import Classifier, Lagrangian

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"hidden": (16,), "learning_rate": 0.01}, {}),
        ({"batch_size": 256}, {"multipliers": Network((8,))}),
        (
            {"optimizer": torch.optim.SGD, "learning_rate": 0.5, "loss": "hinge"},
            {"optimizer": "Adam", "learning_rate": 0.02},
        ),
        ({}, {"sample": 1, "every": 1}),
    ],
)
@pytest.mark.slow("settings[123]")
def test_gradient_meets_the_rule_on_a_raw_table(table, settings, options, device):
    model = fit(
        table,
        GAP,
        Classifier(steps=400, device=device, **settings),
        solver=Gradient(**options),
        holdout=0,
    )
    assert gap(model.predict(table.X), table.S.sex) <= 0.05
    assert_near_the_best(model.predict(table.X), GAP, table, within=0.04)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.outer = nn.Linear(3, 3), nn.Linear(3, 1)

    def forward(self, X):
        return self.outer(X + self.inner(X).tanh())


def test_own_modules_train_and_plain_layers_are_archived(table, tmp_path):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 1))
    before = plain[0].weight.clone()
    models = [
        fit(table, GAP, Classifier(module=m, steps=300, learning_rate=0.02), table.numbers)
        for m in (plain, Residual())
    ]
    assert all(model.result_.met for model in models)
    assert plain[0].weight.equal(before)
    eh.save(models[0], tmp_path / "model")
    np.testing.assert_array_equal(
        eh.load(tmp_path / "model").predict(table.numbers), models[0].predict(table.numbers)
    )
    with pytest.raises(TypeError, match="module_.state_dict"):
        eh.save(models[1], tmp_path / "model")
    assert isinstance(models[1].module_, Residual)


class Interruptible(torch.optim.Adam):
    """Counts the steps of all its instances, and is interrupted when `left` runs out."""

    left = np.inf

    def step(self):
        if Interruptible.left == 0:
            raise KeyboardInterrupt
        Interruptible.left -= 1
        return super().step()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options",
    [{"iterate": "last"}, {"multipliers": Network((8,)), "sample": 2, "iterate": "shrunk"}],
)
@pytest.mark.filterwarnings("ignore::evenhand.UnmetRulesWarning")
def test_a_resumed_run_equals_an_unbroken_one(table, held, tmp_path, options, device):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.2), nn.Linear(8, 1))
    network = Classifier(
        module=module, steps=120, batch_size=500, optimizer=Interruptible, device=device
    )

    def train(steps_left, **checkpoint):
        Interruptible.left = steps_left
        return fit_with(table, held, network, solver=Gradient(**options, **checkpoint))

    unbroken = train(120)
    with pytest.raises(KeyboardInterrupt):
        train(63, checkpoint=tmp_path / "run")
    resumed = train(80, checkpoint=tmp_path / "run")  # too few steps to start again
    assert resumed.result_.history == unbroken.result_.history
    np.testing.assert_array_equal(
        resumed.predict_proba(table.numbers), unbroken.predict_proba(table.numbers)
    )


def layers(middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), middle, nn.Linear(4, 1))


def flags(value):
    return Linear(features=lambda table: [[group == value, 1] for group in table["group"]])


OTHER_RUNS = {
    "activation": {"estimator__module": layers(nn.ReLU())},
    "setting of a layer": {"estimator__module": layers(nn.Dropout(0.5))},
    "optimizer": {"estimator__optimizer": torch.optim.RMSprop},
    "setting of the optimizer": {"estimator__optimizer": partial(torch.optim.SGD, momentum=0.9)},
    "optimizer of the multipliers": {"solver__optimizer": torch.optim.Adam},
    "features of the multipliers": {"solver__multipliers": flags("m")},
    "rule": {"rules": eh.Parity("selection_rate", "sex", gap=0.8)},
    "training rows": {"X": lambda X: X[::-1]},
    "validation rows": {"X_val": lambda X: X + 1},
}


@pytest.mark.filterwarnings("ignore::evenhand.ModelWarning")  # four steps teach it nothing
@pytest.mark.parametrize("changes", OTHER_RUNS.values(), ids=OTHER_RUNS)
def test_a_checkpoint_refuses_another_run(table, held, tmp_path, changes):
    def train(X=np.copy, X_val=np.copy, **params):
        network = Classifier(module=layers(nn.Dropout(0.1)), steps=4, optimizer=torch.optim.SGD)
        solver = Gradient(
            multipliers=flags("f"), optimizer=torch.optim.Adagrad, checkpoint=tmp_path / "run"
        )
        rule = eh.Parity("selection_rate", "sex", gap=0.9)
        model = eh.FairClassifier(network, rules=rule, solver=solver).set_params(**params)
        validation = held.validation(X_val(held.numbers))
        model.fit(X(table.numbers), table.y, sensitive_features=table.S, **validation)
        return model.result_.history

    assert train() == train()
    with pytest.raises(ValueError, match="other data, rules or settings"):
        train(**changes)


@pytest.mark.parametrize("device", DEVICES)
def test_a_stream_of_constraints_that_are_never_seen_twice(device):
    """Fit the target x under f(x) <= 0 for each example. The optimum is min(x, 0)."""
    grid = torch.linspace(-1, 1, 101, device=device)[:, None]

    def train(multipliers):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(1, 32), nn.ReLU(), nn.Linear(32, 1)).to(device)
        lagrangian = Lagrangian(multipliers=multipliers, n_features=1).to(device)
        optimizer = torch.optim.Adam([*model.parameters(), *lagrangian.parameters()], 0.003)
        for _ in range(800):
            x = 2 * torch.rand(64, 1, device=device) - 1
            output = model(x)
            optimizer.zero_grad()
            (((output - x) ** 2).mean() + lagrangian(violations=output, features=x)).backward()
            optimizer.step()
        return model(grid).detach()

    assert (train(Network((16,))) - grid.clamp(max=0)).abs().mean() < 0.05
    assert train(Common()).max() > 0.8, "one multiplier sees only the mean, which is already 0"


@pytest.mark.parametrize(
    "rule",
    [eh.Parity("selection_rate", "sex", gap=0.1, top=0.5), eh.Parity("mean_score", "sex", gap=0.1)],
    ids=str,
)
def test_the_lagrangian_refuses_rules_on_scores_with_a_remedy(rule):
    with pytest.raises(ValueError, match=r"this one is on scores: .* by sex.*FairClassifier"):
        eh.torch.Lagrangian(rule, [0, 1], sensitive_features={"sex": ["f", "m"]})
