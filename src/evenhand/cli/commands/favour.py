"""The remark on a rule file that selects a bad outcome."""

from collections.abc import Sequence
from typing import Any

from evenhand.audits.wording.selection import unfavourable
from evenhand.rules.declarations import Rule


def note_unfavourable(rules: Sequence[Rule], column: str, value: Any, key: str) -> str:
    """What `unfavourable` gives, where the rule file's `key` would set another value."""
    return unfavourable(rules, value, f"in the rule file: {key} = ...", column)
