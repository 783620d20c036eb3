"""The optimised pre-processing of Calmon et al., on AIF360's program and distortion functions.

`OptimPreproc.transform` needs a pandas older than 3, so the learnt map is applied here.
"""

import io
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
from cvxpy import SolverError

DISTORTIONS = [0.99, 1.99, 2.99]
CHANCES = [0.1, 0.05, 0]  # the most that a row may risk of reaching each distortion


def _adult(X):
    years = X["education-num"]
    return {
        "Age (decade)": (X["age"] // 10 * 10).clip(upper=70),
        "Education Years": years.clip(5, 13),
    }


def _compas(X):
    priors = pd.cut(X["priors_count"], [-1, 0, 3, np.inf], labels=["0", "1 to 3", "More than 3"])
    return {
        "age_cat": X["age_cat"].astype(str).replace("25 - 45", "25 to 45"),
        "c_charge_degree": X["c_charge_degree"].astype(str),
        "priors_count": priors.astype(str),
    }


RECIPES = {  # the columns, the label and its two values, as the distortion functions name them
    "adult": (_adult, "Income Binary", ["<=50K", ">50K"]),
    "compas": (_compas, "two_year_recid", ["No recid.", "Did recid."]),
}


class Repair:
    """A random map from a row's group, cell of features and label to a new cell and label."""

    def __init__(self, name, raw):
        from aif360.algorithms.preprocessing.optim_preproc_helpers import distortion_functions
        from aif360.algorithms.preprocessing.optim_preproc_helpers.opt_tools import OptTools

        self._discretise, label, values = RECIPES[name]
        table = pd.DataFrame(self._discretise(raw.X))
        columns = list(table)
        self._cells = pd.MultiIndex.from_product([sorted(table[c].unique()) for c in columns])
        self._rows = (*self._locate(raw), raw.y)

        table = table.assign(group=self._rows[0], **{label: np.take(values, raw.y)})
        self._program = OptTools(table, ["group", *columns, label])
        self._program.set_features(D=["group"], X=columns, Y=[label])
        distortion = getattr(distortion_functions, f"get_distortion_{name}")
        self._program.set_distortion(distortion, DISTORTIONS)
        self._targets = [(*cell, value) for cell in self._cells for value in values]

    def train(self, learner, label_gap, seed):
        """`decide(data, raw)` from a sample of repaired rows, or None if no repair is feasible.

        New rows are repaired too, without their label. Their decision is averaged over that map.
        """
        moves = self._solve(label_gap)
        if moves is None:
            return None
        group, cell, y = self._rows
        draws = np.random.default_rng(seed).random((len(y), 1))
        target = (moves.cumsum(axis=-1)[group, cell, y, :-1] <= draws).sum(axis=1)
        inputs = self._inputs()
        learner.fit(inputs[group, target // 2], target % 2)

        counts = np.full(
            moves.shape[:3], 1e-9
        )  # an unseen cell takes both labels as equally likely
        np.add.at(counts, self._rows, 1)
        label_shares = counts / counts.sum(axis=-1, keepdims=True)
        cell_moves = moves.reshape(*counts.shape, -1, 2).sum(axis=-1)
        decisions = np.stack([learner.predict(of_group) for of_group in inputs])
        chances = np.einsum("gcy,gcyn,gn->gc", label_shares, cell_moves, decisions).clip(0, 1)
        return lambda data, raw: chances[self._locate(raw)]

    def _solve(self, label_gap):
        """The map's chances by group, cell, label and target."""
        try:
            with redirect_stdout(io.StringIO()):
                self._program.optimize(label_gap, CHANCES, verbose=False)
        except (RuntimeError, SolverError):
            return None
        sources = [(group, *target) for group in (0, 1) for target in self._targets]
        moves = self._program.dfP.loc[sources, self._targets].to_numpy().clip(0)
        return (moves / moves.sum(axis=1, keepdims=True)).reshape(2, len(self._cells), 2, -1)

    def _locate(self, raw):
        cells = pd.MultiIndex.from_frame(pd.DataFrame(self._discretise(raw.X)))
        found = self._cells.get_indexer(cells)
        if (found < 0).any():
            raise ValueError("a row has a discretised value that no training row has")
        return raw.S["group"].to_numpy(dtype=int), found

    def _inputs(self):
        """What the learner sees for each group and cell: the group and the cell's one-hot values."""
        one_hot = pd.get_dummies(self._cells.to_frame(index=False).astype(str)).to_numpy(np.float32)
        return np.stack([np.insert(one_hot, 0, group, axis=1) for group in (0, 1)])
