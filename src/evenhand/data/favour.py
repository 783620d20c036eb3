"""Whether a value of a column reads as a good or a bad outcome for the person, going by their names."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from evenhand.data.columns import normalize_text, to_text
from evenhand.utils.checks import listing, nearest

GOOD = re.compile(
    r"\b(good|approv\w*|accept\w*|admit\w*|pass(ed)?|hired?|repaid|paid|granted|funded|selected"
    r"|promoted|interview(ed)?|shortlist\w*|advanced?|offer(ed)?|success\w*|eligible|qualified)\b"
)
BAD = re.compile(
    r"\b(bad|default\w*|delinq\w*|fraud\w*|recid\w*|re ?offend\w*|(re ?)?arrest\w*|charged? ?off"
    r"|declined?|reject\w*|deny|denied|denial|refused?|fail\w*|bankrupt\w*|arrears|flagged|fired"
    r"|(un|dis|in)(approv\w*|accept\w*|paid|funded|selected|success\w*|eligible|qualified))\b"
)
NEGATION = re.compile(r"\b(not|non|no|never)\b")
ANSWERS = dict.fromkeys(("1", "true", "yes", "y"), 1) | dict.fromkeys(
    ("0", "-1", "false", "no", "n"), -1
)


def favour(column: str, value: Any) -> int:
    """1 for a good outcome, -1 for a bad one, and 0 if the words do not tell."""
    answer = ANSWERS.get(normalize_text(text := to_text(value)))
    return answer * _tone(column) if answer else _tone(text)


def _tone(words: str) -> int:
    words = normalize_text(re.sub(r"(?<=[a-z])(?=[A-Z])|[._-]", " ", words))
    tone = bool(GOOD.search(words)) - bool(BAD.search(words))
    return -tone if NEGATION.search(words) else tone


def favourable(values: Iterable[Any], column: str = "") -> Any:
    """The one value that reads as a good outcome, or None."""
    good = [value for value in values if favour(column, value) > 0]
    return good[0] if len(good) == 1 else None


def suggestion(name: Any, values: Sequence[Any], column: str = "") -> str:
    """As `nearest`, but it offers no bad outcome for another: "Selected" is near to "Rejected"."""
    texts, least = list(map(to_text, values)), min(favour(column, name), 0)
    offer = nearest(name, (text for text in texts if favour(column, text) >= least))
    return offer if offer.endswith("?") else f"Choose from {listing(texts, limit=20)}."


def is_only_absent(named: Iterable[Any], values: Sequence[Any]) -> bool:
    """Whether rows with these values lack the `named` good outcomes, and do not spell them otherwise."""
    tones = [favour("", value) for value in values]
    return -1 in tones and 1 not in tones and any(favour("", name) > 0 for name in named)
