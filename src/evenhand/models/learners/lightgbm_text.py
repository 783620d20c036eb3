"""LightGBM's text format, through which trees are changed and forests are joined."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import lightgbm as lgb
import numpy as np

from evenhand.models.learners.monotone import LeafOrder
from evenhand.utils.checks import Array


def split_text(text: str) -> tuple[str, list[str], str]:
    """The text before the trees, that of each tree, and the text after them."""
    text, footer = text.split("\nend of trees\n")
    header, *blocks = re.split(r"\nTree=\d+\n", text)
    return header, blocks, footer


def fields_of(text: str) -> dict[str, str]:
    """The lines key=value of a header or a tree."""
    return dict(re.findall(r"^(\w+)=(.*)", text, re.MULTILINE))


def booster_from(header: str, trees: Sequence[str], footer: str) -> lgb.Booster:
    """The inverse of `split_text`, for any trees."""
    blocks = [f"Tree={number}\n{tree}\n" for number, tree in enumerate(trees)]
    sizes = " ".join(str(len(block)) for block in blocks)
    header = re.sub(r"\ntree_sizes=.*", "", header.rstrip())
    text = f"{header}\ntree_sizes={sizes}\n\n{''.join(blocks)}end of trees\n{footer}"
    return lgb.Booster(model_str=text)


@dataclass(frozen=True)
class TextTree:
    """A tree in LightGBM's text format, with an `offset` to add to all leaves and a `change` for each."""

    saved: str
    offset: float
    change: Array

    def order(self, signs: Array) -> LeafOrder:
        lines = fields_of(self.saved)
        names = "left_child", "right_child", "split_feature"
        splits = np.array([lines[name].split() for name in names], int)
        values = np.array(lines["leaf_value"].split(), float)
        return LeafOrder.of_tree(values, splits[:2], splits[2], signs)

    def text(self, scale: float) -> str:
        if scale == 1 and not self.offset and not self.change.size:
            return self.saved
        before, _, rest = self.saved.partition("\nleaf_value=")
        line, _, after = rest.partition("\n")
        values = np.array(line.split(), float) + self.offset
        values[: len(self.change)] += self.change[: len(values)]
        return f"{before}\nleaf_value={' '.join(map(repr, (scale * values).tolist()))}\n{after}"
