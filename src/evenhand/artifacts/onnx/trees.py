"""Any library's trees in one form, and the sum of their leaves.

The runtime's own operator only finds each tree's leaf, by comparing doubles. The leaves' values are
then added in the trees' order and at the library's precision, so that the sum is the library's to the
last bit, on any number of threads.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from evenhand.artifacts.onnx.columns import Frame
from evenhand.artifacts.onnx.graph import Value, hstack, tensor, where
from evenhand.utils.checks import Array

MAX_TREES, MAX_SETS = 100, 200
"""The most trees and sets of categories in one node. They bound the memory that a row needs."""
MAX_CODE = 2**31
"""The boosters keep the codes of categories as 32-bit integers."""


@dataclass(frozen=True)
class Tree:
    """Arrays with an entry per split, the root first. A child is a split, or ~k for leaf k.

    A row goes left if its value is at most the threshold. At the splits in `sets`, it goes right if
    the whole part of its value is in the set. `values` is leaves x outputs.
    """

    feature: Array
    threshold: Array
    left: Array
    right: Array
    missing_left: Array
    values: Array
    sets: dict[int, frozenset[int]] = field(default_factory=dict)

    @classmethod
    def of_nodes(cls, nodes: "Tree", is_leaf: Array) -> "Tree":
        """From arrays in which splits and leaves are numbered together."""
        split = ~is_leaf
        number = np.where(is_leaf, -is_leaf.cumsum(), split.cumsum() - 1)
        return cls(
            nodes.feature[split].astype(int),
            nodes.threshold[split].astype(float),
            number[nodes.left[split]],
            number[nodes.right[split]],
            nodes.missing_left[split].astype(bool),
            nodes.values[is_leaf],
            {int(number[node]): members for node, members in nodes.sets.items() if split[node]},
        )

    def with_a_split(self) -> "Tree":
        if len(self.feature):
            return self
        zero = np.zeros(1, int)
        return Tree(zero, zero + np.inf, ~zero, ~(zero + 1), zero > 0, self.values[[0, 0]])


class Question(NamedTuple):
    """What a split on categories asks."""

    feature: int
    members: frozenset[int]
    missing_left: bool

    @classmethod
    def at(cls, tree: Tree, split: int) -> "Question":
        return cls(int(tree.feature[split]), tree.sets[split], bool(tree.missing_left[split]))


def summed(trees: Sequence[Tree], features: Frame, matrix: Value, start: Any) -> Value:
    """Rows x outputs: `start` plus each tree's leaf, in the type of `start`.

    `matrix` has the numbers of the `features`, as the library rounds them.
    """
    start = np.asarray(start)
    total, axis = matrix.graph.filled(start, start.dtype), matrix.graph.constant(1, np.int64)
    for batch in _batches([tree.with_a_split() for tree in trees]):
        values = np.concatenate([tree.values for tree in batch]).astype(start.dtype)
        terms = _leaves(batch, features, matrix).entries_of(values)
        total = hstack([total.reshape(-1, 1, start.size), terms]).apply("CumSum", axis).take(-1)
    return total


def _batches(trees: Sequence[Tree]) -> Iterator[list[Tree]]:
    batch: list[Tree] = []
    asked: set[Question] = set()
    for tree in trees:
        batch.append(tree)
        asked.update(Question.at(tree, split) for split in tree.sets)
        if len(batch) == MAX_TREES or len(asked) >= MAX_SETS:
            yield batch
            batch, asked = [], set()
    if batch:
        yield batch


def _leaves(trees: Sequence[Tree], features: Frame, matrix: Value) -> Value:
    """Rows x trees: each row's leaf, counted through all the trees."""
    splits, leaves = [len(tree.feature) for tree in trees], [len(tree.values) for tree in trees]
    roots, first_leaves = np.cumsum([0, *splits[:-1]]), np.cumsum([0, *leaves[:-1]])
    feature, threshold, left, right, missing_left = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("feature", "threshold", "left", "right", "missing_left")
    )
    questions = {
        root + split: Question.at(tree, split)
        for root, tree in zip(roots, trees, strict=True)
        for split in tree.sets
    }
    distinct = sorted(dict.fromkeys(questions.values()), key=lambda question: question.feature)
    column = {question: len(features) + at for at, question in enumerate(distinct)}
    feature[list(questions)] = [column[question] for question in questions.values()]
    threshold[list(questions)] = 0.5
    for at in np.unique(feature[feature < len(features)]):
        features.columns[at].note_points(threshold[feature == at])

    def numbered(children: Array, spare: int) -> Array:
        as_leaf, as_split = np.repeat(first_leaves, splits), np.repeat(roots, splits)
        return np.where(children < 0, spare + as_leaf + ~children, as_split + children)

    # ONNX Runtime 1.22 takes a root for a leaf if its children, a split and a leaf, have one number.
    spare = next(k for k in count() if (numbered(left, k) != numbered(right, k))[roots].all())

    def branch(name: str, children: Array) -> dict[str, list[int]]:
        ids = numbered(children, spare)
        is_leaf = (children < 0).astype(int)
        return {f"nodes_{name}nodeids": ids.tolist(), f"nodes_{name}leafs": is_leaf.tolist()}

    found = hstack([matrix, *_answers(distinct, features, matrix)]).apply(
        "TreeEnsemble",
        n_targets=len(trees),
        tree_roots=roots.tolist(),
        nodes_featureids=feature.tolist(),
        nodes_modes=tensor(np.zeros(len(feature)), np.uint8),
        nodes_splits=tensor(threshold, np.float64),
        nodes_missing_value_tracks_true=missing_left.astype(int).tolist(),
        leaf_targetids=[0] * spare + np.repeat(np.arange(len(trees)), leaves).tolist(),
        leaf_weights=tensor(np.arange(-spare, sum(leaves)), np.float64),
        **branch("true", left),
        **branch("false", right),
    )
    return found.astype(np.int32)


def _answers(questions: Sequence[Question], features: Frame, matrix: Value) -> Iterator[Value]:
    """A column for each question, 1 where the row goes right.

    The operator's own test of membership is not used: ONNX Runtime copies the subtree for each member.
    """
    for feature in dict.fromkeys(question.feature for question in questions):
        own = [question for question in questions if question.feature == feature]
        named = sorted(frozenset().union(*(question.members for question in own)))
        table = [[code in question.members for question in own] for code in named]
        table += [[False] * len(own), [not question.missing_left for question in own]]
        features.columns[feature].note_points(named)
        cells = matrix.take(feature)
        codes = where(abs(cells) < MAX_CODE, cells, -1).astype(np.int64)
        rows = codes.mapped({code: row for row, code in enumerate(named)}, len(named))
        yield where(cells.isnan(), len(named) + 1, rows).entries_of(table).astype(np.float64)
