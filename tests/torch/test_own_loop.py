"""The Lagrangian of rules in a user's own loop."""

import io
import pickle
import tracemalloc
from copy import deepcopy
from itertools import chain

import numpy as np
import pytest
import torch
from helpers import GAP, assert_near_the_best, gap
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.optim import SGD, Adam, AdamW
from torch.utils.data import DataLoader, TensorDataset

import evenhand as eh
from evenhand.multipliers import Common, Linear, Network, Shared, Table
from evenhand.torch import Lagrangian

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


class Run:
    """A network and its Lagrangian. The batch depends only on the number of the step."""

    def __init__(self, table, kind=Adam, lr=0.003, rule=GAP, batch=500, device="cpu", **options):
        torch.manual_seed(0)
        self.X, self.y = (torch.tensor(v).float().to(device) for v in (table.numbers, table.y))
        self.net = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 1)).to(device)
        self.lagrangian = Lagrangian(rule, self.y, sensitive_features=table.S, **options).to(device)
        self.parameters = [*self.net.parameters(), *self.lagrangian.parameters()]
        self.optimizer, self.batch = kind(self.parameters, lr=lr), batch

    def loss(self, step):
        epoch, position = divmod(step, len(self.y) // self.batch)
        order = np.random.default_rng(epoch).permutation(len(self.y))
        rows = torch.tensor(order[position * self.batch :][: self.batch])
        scores = self.net(self.X[rows])[:, 0]
        return log_loss(scores, self.y[rows]) + self.lagrangian(scores, rows)

    def train(self, *steps):
        for step in range(*steps):
            self.optimizer.zero_grad()
            self.loss(step).backward()
            self.optimizer.step()
        return self.decisions()

    def decisions(self):
        return (self.net(self.X)[:, 0] > 0).cpu().numpy()


def assert_kept(decisions, table):
    assert gap(decisions, table.S.sex) <= GAP.gap + 0.01
    assert_near_the_best(decisions, GAP, table)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "lr", "steps", "batch"),
    [
        (Adam, 1e-2, 400, 500),
        (SGD, 1e-2, 1000, 500),
        (Adam, 1e-2, 100, 3000),
        (Adam, 1e-1, 100, 3000),
        (SGD, 0.5, 150, 3000),
        (AdamW, 1e-3, 1000, 100),
        (Adam, 1e-4, 2500, 500),
    ],
)
@pytest.mark.slow("0.001|0.0001")
def test_the_last_step_keeps_the_rule_under_any_optimiser(table, kind, lr, steps, batch, device):
    run = Run(table, kind, lr, batch=batch, device=device)
    assert_kept(run.train(steps), table)


@pytest.mark.parametrize("seed", range(4))
def test_a_short_run_keeps_the_rule_on_a_weak_model(seed):
    """Weak scores lie near the threshold, where a multiplier that lags swings the rates the most."""
    random = np.random.default_rng(0)
    age, debt = random.uniform(18, 70, 4000), random.normal(size=4000)
    y = 0.015 * (age - 44) - 0.5 * debt + 0.35 + random.logistic(size=4000) > 0
    inputs, targets = torch.tensor(np.c_[(age - 44) / 15, debt]).float(), torch.tensor(y).float()
    torch.manual_seed(seed)
    net = nn.Linear(2, 1)
    optimizer = Adam(net.parameters(), lr=0.02)
    rule = eh.Parity("selection_rate", eh.Bins("age", [30]), gap=0.05)
    lagrangian = Lagrangian([rule], y, sensitive_features={"age": age})
    optimizer.add_param_group({"params": lagrangian.parameters()})
    for _ in range(200):
        rows = torch.randint(len(y), (512,)).unique()
        scores = net(inputs[rows])[:, 0]
        optimizer.zero_grad()
        (log_loss(scores, targets[rows]) + lagrangian(scores, rows)).backward()
        optimizer.step()
    decisions, by_debt = (net(inputs)[:, 0] > 0).numpy(), debt < 0.7
    assert gap(decisions, age < 30) <= 0.06
    assert np.mean(decisions == y) >= np.mean(by_debt == y) - 0.01, "debt alone keeps the rule"


def test_a_shuffled_loader_that_yields_positions(table):
    run = Run(table, lr=0.01)
    data = TensorDataset(run.X, run.y, torch.arange(3000))
    for X, y, rows in chain(*[DataLoader(data, 256, shuffle=True)] * 12):
        scores = run.net(X)
        run.optimizer.zero_grad()
        (log_loss(scores[:, 0], y) + run.lagrangian(scores, rows)).backward()
        run.optimizer.step()
    assert_kept(run.decisions(), table)


def test_costs_do_not_explode_when_a_group_has_few_selected_rows():
    """Each sex has 500 positives, and so one row moves its precision by at most 1 / 500, not 1 / 2."""
    y, man = np.arange(2000) % 2 > 0, np.arange(2000) >= 1000
    lagrangian = Lagrangian(eh.Parity("precision", "sex", gap=0.1), y, sensitive_features=man)
    scores = torch.tensor(2.0 * np.where(man, y, np.arange(2000) < 2) - 1, requires_grad=True)
    lagrangian(scores).backward()
    assert 0 < scores.grad.abs().max() <= lagrangian.multipliers.sum() / 500 / 4


@pytest.mark.parametrize(
    "rule",
    [
        eh.Parity("precision", "sex", ratio=0.99),
        eh.Parity("selection_rate", "sex", gap=0.05, given="region"),
        eh.Parity("recall", eh.Intersections("sex", "region"), gap=0.02, against="overall"),
    ],
)
def test_rules_too_large_for_a_matrix_of_slopes_train_alike(table, rule, monkeypatch):
    def multipliers():
        run = Run(table, lr=0.02, rule=rule, sample_weight=np.arange(3000) % 4)
        run.train(40)
        return run.lagrangian.multipliers

    stored = multipliers()
    monkeypatch.setattr("evenhand.multipliers.running.MAX_ENTRIES", 0)
    assert stored.any()
    np.testing.assert_allclose(multipliers(), stored, rtol=1e-4)


def test_decay_clipping_accumulation_loss_scaling_and_a_schedule_together(table):
    run = Run(table, lambda parameters, lr: AdamW(parameters, lr, weight_decay=0.5), batch=250)
    schedule = torch.optim.lr_scheduler.OneCycleLR(run.optimizer, 0.01, total_steps=300)
    scaler = torch.amp.GradScaler("cpu")
    for step in range(600):
        with torch.autocast("cpu", torch.bfloat16):
            loss = run.loss(step) / 2
        scaler.scale(loss).backward()
        if step % 2:
            scaler.unscale_(run.optimizer)
            nn.utils.clip_grad_norm_(run.parameters, 0.1)
            scaler.step(run.optimizer)
            scaler.update()
            run.optimizer.zero_grad()
            schedule.step()
    assert_kept(run.decisions(), table)


@pytest.mark.parametrize(
    "options",
    [
        {"multipliers": Linear()},
        {"multipliers": Common()},
        {"multipliers": Shared("sex")},
        {"multipliers": Network((8,))},
        {"surrogate": "hinge"},
        {"surrogate": "logistic"},
    ],
)
@pytest.mark.slow("options[1-5]")
def test_other_multiplier_models_and_surrogates(table, options):
    assert_kept(Run(table, **options).train(600), table)


def selected(y, decisions):
    return (2 * y - 1) / len(y), np.mean(y == 0)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_standing_of_a_fixed_model_is_its_audit(table, weighted):
    rules = [
        GAP,
        eh.Parity("precision", ["sex", "region"], ratio=0.99),
        eh.Parity("true_positive_rate", "sex", gap=0.5, given="region", against="overall"),
        eh.Bound(
            "selection_rate" if weighted else eh.Metric("own", coefficients=selected), at_most=0.1
        ),
    ]
    columns = {"sensitive_features": table.S}
    columns["sample_weight"] = np.arange(3000) % 4 if weighted else None
    lagrangian, scores = Lagrangian(rules, table.y, **columns), torch.tensor(table.numbers[:, 0])
    assert lagrangian.standing().estimated_violation.isna().all()
    for _ in range(400):
        lagrangian(scores)
    audits = (eh.audit(rule, table.y, 1 * (scores > 0).numpy(), **columns) for rule in rules)
    expected = [audit.to_frame().violation.max() for audit in audits]
    np.testing.assert_allclose(lagrangian.standing().estimated_violation, expected, atol=1e-4)


@pytest.mark.parametrize("sampler", ["shuffled", "balanced"])
def test_the_standing_is_unbiased_within_the_first_epoch(sampler):
    """The labels have a gap of 0.4, and the decisions none. Its standard error here is about 0.008."""
    random, rows = np.random.default_rng(0), 100_000
    man = random.random(rows) < 0.5
    y, scores = random.random(rows) < 0.1 + 0.4 * man, torch.tensor(random.normal(size=rows))
    chance = np.where(y, 1 / y.sum(), 1 / (~y).sum()) / 2
    order = (
        random.permutation(rows) if sampler == "shuffled" else random.choice(rows, rows, p=chance)
    )
    lagrangian = Lagrangian(GAP, y, sensitive_features={"sex": man})
    for batch in np.split(order[:90_000], 180):
        lagrangian(scores[batch], batch)
    assert lagrangian.standing().estimated_violation[0] == pytest.approx(-GAP.gap, abs=0.03)


def test_a_step_allocates_nothing_for_the_other_rows():
    rows, random = 1_000_000, np.random.default_rng(0)
    y, sex = random.random((2, rows)) < 0.5
    lagrangian = Lagrangian(GAP, y, sensitive_features={"sex": sex})
    tracemalloc.start()
    for batch in random.integers(rows, size=(40, 64)):
        lagrangian(torch.randn(64), batch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows / 4


def test_validation_calls_and_overflowed_batches_change_nothing(table):
    plain, run = Run(table), Run(table)
    run.train(40)
    for _ in range(20):
        with torch.no_grad():
            run.lagrangian.train()(-run.y)
        run.lagrangian(torch.tensor([1, torch.nan]), [0, 1])
        run.lagrangian.eval()(-run.y)
    run.lagrangian.train()
    np.testing.assert_array_equal(run.train(40, 80), plain.train(80))
    assert run.lagrangian.multipliers.equal(plain.lagrangian.multipliers)


@pytest.mark.parametrize("multipliers", [Table(), Network((8,))], ids=["table", "network"])
@pytest.mark.parametrize("route", ["state_dict", "pickle"])
def test_a_resumed_loop_equals_an_unbroken_one(table, multipliers, route):
    first, second = (Run(table, lr=0.02, multipliers=multipliers) for _ in range(2))
    first.train(45)
    file, parts = io.BytesIO(), ["net", "optimizer", "lagrangian"]
    torch.save([getattr(first, part).state_dict() for part in parts], file)
    for part, state in zip(parts, torch.load(io.BytesIO(file.getvalue())), strict=True):
        getattr(second, part).load_state_dict(state)
    if route == "pickle":
        second.lagrangian = deepcopy(pickle.loads(pickle.dumps(first.lagrangian)))
    np.testing.assert_array_equal(first.train(45, 70), second.train(45, 70))
    assert first.lagrangian.multipliers.any()
    assert first.lagrangian.multipliers.equal(second.lagrangian.multipliers)


def test_a_state_dict_with_trained_multipliers_still_loads(table):
    """A parameter of 1 stood for a cost of 1 on each of the group's rows. Their mean moves no gap."""
    lagrangian = Lagrangian(GAP, table.y, sensitive_features=table.S)
    state = {"prices.pricer.values": torch.tensor([0.0, 1, 1, 0]), "_extra_state": torch.ones(3000)}
    lagrangian.eval().load_state_dict(state)
    scores = torch.zeros(3000, requires_grad=True)
    lagrangian(scores).backward()
    costs = np.where(table.S.sex == "m", 1, -1)
    np.testing.assert_allclose(scores.grad, (costs - costs.mean()) / 4 / 3000, rtol=1e-5)


def test_the_state_of_other_rows_is_refused(table, held):
    own, other = (Lagrangian(GAP, t.y, sensitive_features=t.S) for t in (table, held))
    with pytest.raises(ValueError, match="other rows or rules"):
        own.load_state_dict(other.state_dict())


@pytest.mark.parametrize("rows", [[0, 3000], [-1, 0], [0.0, 1.0], [True, False], [0]])
def test_rows_must_be_the_positions_of_the_scores(table, rows):
    with pytest.raises(ValueError, match="positions"):
        Lagrangian(GAP, table.y, sensitive_features=table.S)(torch.zeros(2), rows)
