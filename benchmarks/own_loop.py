"""`torch.Lagrangian` in a user's own loop, beside Cooper and the plain loop.

A network with 32 hidden units takes 1,200 steps at a batch of 512 and a constant learning rate. SGD has
a momentum of 0.9. Adult has a gap of 0.05 in selection rates by sex. HateXplain keeps each of eleven
overlapping tags' false negative rate at most 0.05 above the overall rate. Both train on 70% of the rows.

`violation` is how far the last step's model lies past the bound on the training rows, and `accuracy`
is on the test rows. Cooper has the same sigmoid surrogate, each batch's true violations, and its own
SGD for the multipliers, whose rate is in its name. Evenhand's parameters go to the network's optimiser.
"""

from functools import cache
from itertools import chain, islice, repeat

import cooper
import numpy as np
import pandas as pd
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

import evenhand as eh
from benchmarks.datasets import Data, load
from benchmarks.harness import Bench, show, timed

GAP, BATCH, STEPS = 0.05, 512, 1200
BY_SEX = eh.Parity("selection_rate", "sex", gap=GAP)


@cache
def task(folder, name):
    """The training rows, the test rows and the rule."""
    if name == "adult":
        data, rule = load(folder, name), BY_SEX
        X, y, S = pd.get_dummies(data.X).astype(float), data.y, data.S
    else:
        posts = pd.read_csv(folder / "hatexplain_vectors.csv.gz")
        X, y, S = posts.filter(regex=r"^v\d"), posts.abusive.to_numpy(), posts.filter(like="tag_")
        tags = eh.Subgroups({tag: {tag: 1} for tag in S})
        rule = eh.Parity("false_negative_rate", tags, gap=GAP, against="overall", side="above")
    X = ((X - X.mean()) / X.std()).fillna(0).to_numpy(np.float32)
    return *Data(X, y, S).split(0, (0.7, 0.3)), rule


class Problem(cooper.ConstrainedMinimizationProblem):
    """The rule by hand, as differences between the means of two masks of rows."""

    def __init__(self, data):
        super().__init__()
        if "sex" in data.S:
            first = (data.S.sex == data.S.sex.iloc[0]).to_numpy()
            masks = np.array([[first, ~first], [~first, first]])
        else:  # a higher false negative rate is a lower recall
            tagged = data.S.to_numpy(bool).T & (data.y == 1)
            masks = np.array([np.broadcast_to(data.y == 1, tagged.shape), tagged])
        self.masks = torch.tensor(masks).float()
        multiplier = cooper.multipliers.DenseMultiplier(num_constraints=masks.shape[1])
        self.rule = cooper.Constraint(cooper.ConstraintType.INEQUALITY, multiplier=multiplier)

    def violations(self, selected, rows=slice(None)):
        masks = self.masks[:, :, rows]
        sizes = masks.sum(2)
        high, low = masks @ selected / sizes.clamp(min=1)
        return (high - low - GAP) * (sizes > 0).all(0)

    def compute_cmp_state(self, scores, y, rows):
        state = cooper.ConstraintState(
            violation=self.violations(scores.sigmoid(), rows),
            strict_violation=self.violations((scores > 0).float(), rows),
        )
        return cooper.CMPState(loss=log_loss(scores, y), observed_constraints={self.rule: state})


def loop(data, rule, method, optimizer="Adam", rate=1e-3, hidden=(32,)):
    """A network, and a function that trains it for some more steps."""
    torch.manual_seed(0)
    X, y = torch.tensor(data.X), torch.tensor(data.y).float()
    layers, width = [], X.shape[1]
    for size in hidden:
        layers, width = [*layers, torch.nn.Linear(width, size), torch.nn.ReLU()], size
    net = torch.nn.Sequential(*layers, torch.nn.Linear(width, 1))
    momentum = {"momentum": 0.9} if optimizer == "SGD" else {}
    primal = getattr(torch.optim, optimizer)(net.parameters(), rate, **momentum)
    epochs = (torch.randperm(count).split(BATCH) for count in repeat(len(y)))
    batches = chain.from_iterable(epochs)
    if method == "Evenhand":
        lagrangian = eh.torch.Lagrangian([rule], y, sensitive_features=data.S)
        primal.add_param_group({"params": lagrangian.parameters()})
    elif method != "plain":
        problem = Problem(data)
        dual = torch.optim.SGD(problem.dual_parameters(), float(method.split()[1]), maximize=True)
        players = cooper.optim.SimultaneousOptimizer(problem, primal, dual)

    def train(steps):
        for rows in islice(batches, steps):
            scores = net(X[rows])[:, 0]
            if method.startswith("Cooper"):
                players.roll({"scores": scores, "y": y[rows], "rows": rows})
                continue
            loss = log_loss(scores, y[rows])
            if method == "Evenhand":
                loss = loss + lagrangian(scores, rows)
            primal.zero_grad()
            loss.backward()
            primal.step()

    return net, train


def one_run(folder, table, optimizer, rate, method):
    rows, test, rule = task(folder, table)
    net, train = loop(rows, rule, method, optimizer, rate)
    train(STEPS)
    seen, new = (net(torch.tensor(part.X))[:, 0] > 0 for part in (rows, test))
    return {
        "violation": Problem(rows).violations(seen.float()).max().item(),
        "accuracy": np.mean(new.numpy() == test.y),
    }


def rules_kept(bench):
    """Each cell has the violation and the accuracy of one run."""
    cases = {
        "table": ["adult", "hatexplain"],
        "rate": [1e-3] if bench.quick else [1e-4, 1e-3, 1e-2],
    }
    ours = bench.grid(one_run, **cases, optimizer=["SGD", "Adam", "AdamW"], method=["Evenhand"])
    peers = bench.grid(one_run, **cases, optimizer=["Adam"], method=["plain", "Cooper 0.01"])
    runs = pd.concat([ours, peers])
    runs["cell"] = runs.violation.map("{:+.3f}, ".format) + runs.accuracy.map("{:.3f}".format)
    runs["run"] = runs.method + ", " + runs.optimizer
    show(runs.pivot(index=["table", "rate"], columns="run", values="cell"), digits=4)


def step_time(folder, rows, hidden):
    random = np.random.default_rng(0)
    X, man = random.standard_normal((rows, 20), np.float32), random.random(rows) < 0.6
    X[:, 0] += man
    data = Data(X, X[:, 0] + random.normal(size=rows) > 0.5, pd.DataFrame({"sex": man}))
    methods = ["plain", "Evenhand", "Cooper 0.01"]
    loops = [loop(data, BY_SEX, method, hidden=hidden)[1] for method in methods]
    for train in loops:
        train(2)
    turns = [[timed(lambda train=train: train(8))[1] for train in loops] for _ in range(75)]
    plain, *others = np.sum(turns, axis=0)
    return {"plain ms": plain / 0.6} | dict(
        zip(["Evenhand", "Cooper"], others / plain, strict=True)
    )


def speed(bench):
    """The time of the first 600 steps of Adam, over the plain loop's, on 20 generated features."""
    rows = [10_000] if bench.quick else [10_000, 1_000_000]
    show(bench.grid(step_time, rows=rows, hidden=[[], [64], [128, 128]]), digits=2)


if __name__ == "__main__":
    torch.set_num_threads(1)
    Bench("own_loop", {"rules_kept": rules_kept, "speed": speed}).main()
