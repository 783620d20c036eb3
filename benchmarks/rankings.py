"""Ranking data: the public sets as the multiplier paper prepares them, and generated queries."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file


@dataclass(frozen=True)
class Queries:
    X: np.ndarray
    y: np.ndarray
    group: np.ndarray
    query: np.ndarray

    def take(self, rows):
        return Queries(self.X[rows], self.y[rows], self.group[rows], self.query[rows])

    def split(self, seed, share=2 / 3):
        ids = np.random.default_rng(seed).permutation(np.unique(self.query))
        first = np.isin(self.query, ids[: round(share * len(ids))])
        return self.take(first), self.take(~first)

    def first(self, count):
        return self.take(np.isin(self.query, np.unique(self.query)[:count]))

    def with_cells_of(self, least, each_label=0):
        """The queries with enough documents of each label, in all and in each group."""
        sizes = pd.crosstab(self.query, [self.y, self.group])
        by_label = sizes.T.groupby(level=0).sum().T
        kept = (sizes.min(axis=1) >= least) & (by_label.min(axis=1) >= each_label)
        return self.take(np.isin(self.query, sizes.index[kept]))

    def with_context(self):
        """The paper's input: a document's features, its group, and its query's mean features."""
        means = pd.DataFrame(self.X).groupby(self.query).transform("mean")
        return Queries(np.column_stack([self.X, self.group, means]), self.y, self.group, self.query)

    @property
    def options(self):
        return {"query": self.query, "sensitive_features": {"group": self.group}}


def _read(path):
    X, y, query = load_svmlight_file(str(path), query_id=True, zero_based=False)
    return X.toarray(), y, query


def mslr(path, cut=None, least=5, each_label=10):
    """Relevance 2 and up is positive; the group is QualityScore2 above its 40th percentile.
    Negatives are thinned by appendix F's formula along PageRank, as in the authors' code."""
    X, y, query = _read(path)
    cut = np.percentile(X[:, 132], 40) if cut is None else cut
    frame = pd.DataFrame({"query": query, "rank": X[:, 129]})
    m = frame.groupby("query")["rank"].transform("size").to_numpy()
    i = frame.groupby("query")["rank"].rank(method="first").to_numpy()
    random, codes = np.random.default_rng(0), np.unique(query, return_inverse=True)[1]
    v1, v2 = random.uniform(-1, 1, (2, codes.max() + 1))[:, codes]
    discard = (0.7 + 0.3 * v1) / 2 * (1 - v2 * (m + 1 - 2 * i) / np.maximum(m - 1, 1))
    kept = (m >= 20) & ((y >= 2) | (random.random(len(y)) >= discard))
    features = np.sign(X[:, :125]) * np.log1p(np.abs(X[:, :125]))
    data = Queries(features, (y >= 2).astype(int), (X[:, 132] > cut).astype(int), query)
    return data.take(kept).with_cells_of(least, each_label).with_context(), cut


@cache
def public(folder, name):
    if name == "MSLR sample":
        return mslr(folder / "mslr_sample.txt.gz", least=2, each_label=0)[0]
    if name == "MQ2008":  # feature 41 is PageRank
        X, y, query = _read(folder / "mq2008.txt.gz")
        group = (X[:, 40] > np.percentile(X[:, 40], 40)).astype(int)
        return Queries(X, (y >= 1).astype(int), group, query).with_cells_of(2).with_context()
    table = pd.read_csv(folder / "w3c_experts.csv.gz").dropna(subset="expert")
    group = (table.gender == "female").to_numpy(int)
    X = table.filter(like="match_").to_numpy()
    return Queries(X, table.expert.to_numpy(int), group, table.query_id.to_numpy()).with_context()


def planted(queries, documents=40, seed=0, noise_features=0):
    """Each query has a topic, which tilts the labels towards one group or the other.

    One feature shows the tilt, and a scorer that follows it errs on that query's cross-group pairs in
    one direction only. Over all queries the tilts cancel, so a rule on the average sees nothing.
    """
    random, rows = np.random.default_rng(seed), queries * documents
    query = np.repeat(np.arange(queries), documents)
    topic = random.normal(size=(queries, 2))[query]
    group = (random.random(rows) < 0.4).astype(int)
    X = random.normal(size=(rows, 4 + noise_features))
    merit = X[:, 0] + 0.7 * X[:, 1] + 0.5 * np.sin(2 * X[:, 2])
    tilt = np.tanh(topic[:, 0] + 0.5 * topic[:, 1]) * (2 * group - 1)
    X[:, 3] = tilt + 0.3 * X[:, 3]  # past clicks, say
    y = np.digitize(merit + tilt + 1.5 * random.normal(size=rows), [0, 1, 2, 3])
    return Queries(np.column_stack([X, group, topic]), y, group, query)


def applicants(queries, documents=40, seed=0, proxy=1.5):
    """Group 1 has less merit on paper. No feature is the group, but one shows it by `proxy` deviations."""
    random, rows = np.random.default_rng(seed), queries * documents
    group, X = (random.random(rows) < 0.4).astype(int), random.normal(size=(rows, 8))
    X[:, 0] -= 0.7 * group
    X[:, 3] += proxy * group
    merit = X[:, 0] + 0.7 * X[:, 1] + 0.5 * np.sin(2 * X[:, 2])
    y = np.digitize(merit + random.normal(size=rows), [0, 1, 2, 3])
    return Queries(X, y, group, np.repeat(np.arange(queries), documents))


@cache
def speed_dating(folder):
    """The meetings and their events. A chooser is a query, and the group is Asian partners."""
    table = pd.read_csv(folder / "speed_dating.csv.gz")
    X = table.drop(columns=["event", "chooser", "race", "yes"]).to_numpy(float)
    group = (table.race == "asian").to_numpy(int)
    return Queries(X, table.yes.to_numpy(), group, table.chooser.to_numpy()), table.event.to_numpy()
