"""The Lagrangian under DistributedDataParallel: two gloo ranks against one process."""

import os

import numpy as np
import pytest
import torch
from helpers import GAP, loans
from torch import distributed, nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

import evenhand as eh


def train(rank, ranks, multipliers):
    table = loans(2000)
    X, y = torch.tensor(table.numbers), torch.tensor(table.y).double()
    torch.manual_seed(0)
    model = nn.Linear(3, 1).double()
    torch.manual_seed(rank)  # the ranks' own seeds must not reach the multipliers
    lagrangian = eh.torch.Lagrangian([GAP], y, sensitive_features=table.S, multipliers=multipliers)
    shared = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
    optimizer = torch.optim.Adam([*shared.parameters(), *lagrangian.parameters()], 0.02)
    for step in range(100):
        rows = np.random.default_rng(step).permutation(2000)[:600][rank::ranks]
        scores = shared(X[rows])[:, 0]
        optimizer.zero_grad()
        (log_loss(scores, y[rows]) + lagrangian(scores, rows)).backward()
        optimizer.step()
    return model(X)[:, 0].detach().numpy()


CHOICES = [None, eh.multipliers.Linear()]


def one_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    np.save(f"{folder}/{rank}.npy", [train(rank, 2, multipliers) for multipliers in CHOICES])
    own = loans(100, seed=rank)
    with pytest.raises(ValueError, match="hold different rows"):
        eh.torch.Lagrangian([GAP], own.y, sensitive_features=own.S)(torch.zeros(100))
    distributed.barrier()
    os._exit(0)  # gloo's threads can abort an orderly exit on a busy machine


@pytest.mark.slow
def test_two_ranks_train_the_model_of_one(tmp_path):
    torch.multiprocessing.spawn(one_rank, (tmp_path,), nprocs=2)
    first, second = (np.load(tmp_path / f"{rank}.npy") for rank in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(
        first, [train(0, 1, multipliers) for multipliers in CHOICES], atol=1e-6
    )
    men = (loans(2000).S.sex == "m").to_numpy()
    for selected in first > 0:  # a plain model selects men 0.3 more often
        assert selected[men].mean() - selected[~men].mean() <= GAP.gap + 0.01
