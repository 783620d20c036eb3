"""Columns that hold a protected attribute, going by their names or by the words in their cells."""

import re
from collections.abc import Mapping

import numpy as np

from evenhand.data.columns import Column, Text
from evenhand.data.files.source import header_key

SEX, AGE = "sex", "age"
_CODING = r"(id|desc|code|cd|cat|grp|group|band|status|flag|type|pct\w*)?"
_YES_NO = r"^((is|flag|dummy|pct|percent|share) )?(%s)( (flag|yn|ind|indicator|dummy))?$"
NAMES = {
    SEX: rf"\b(sex|gender){_CODING}\b|" + _YES_NO % "(fe)?male|(wo)?man",
    "race": rf"\b(race{_CODING}|racial|ethnic\w*|hispanic\w*|latin[oax]|african american|caucasian)\b|"
    + _YES_NO % "(non ?)?white|black|asian|minority|indigenous|native american",
    AGE: rf"\b(age{_CODING}|ageph|dob|yob|birth ?(date|day|year|yr|dt)|(date|year) ?of ?birth)\b",
    "origin": r"\b(nationality|citizen\w*|national origin|native country|birth ?(place|country)"
    r"|(place|country) of birth)\b",
    "family": rf"\b(marital{_CODING}|pregnan\w*|sexual orientation)\b|" + _YES_NO % "married",
    "other": r"\b(religio\w*|disab\w*)\b|" + _YES_NO % "veteran( status)?",
}
"""For each kind of attribute, a pattern for the words of a column's name."""
AGE_OF_A_THING = re.compile(
    r"\b(veh|vehicle|car|account|acct|loan|credit|policy|building|house|property|business) age\b"
    r"|\bage of (the )?(vehicle|car|account|loan|credit|oldest|building|house|property|business)\b"
)
VALUES = {
    SEX: (r"f|female|wom[ae]n", r"m|male|m[ae]n"),
    "race": (
        r".*\b(white|caucasian)\b.*",
        r".*\b(black|african.american)\b.*",
        r".*\basian\b.*",
        r"(?!no[tn]\b).*\b(hispanic|latin[oax])\b.*",
        r"no[tn].(hispanic|latin[oax]).*",
        r".*\b(native american|american.indian|pacific islander)\b.*",
    ),
    "family": (
        r"married.*",
        r"single|unmarried|(never|not).married",
        r"divorced|separated|widow.*",
    ),
    "other": (r"christian|catholic|protestant", r"muslim|islam", r"jewish", r"hindu", r"buddhist"),
}
"""For each kind of attribute, a pattern for each of its usual values."""
COLOURS = {"red", "blue", "green", "silver", "grey", "gray"}
"""These show that "white" and "black" are the colours of things."""
MAX_VALUES, MIN_COVERED = 30, 0.7
"""An attribute has few values, and the usual ones fill most rows. Free text only mentions them."""


def named_attribute(name: str) -> str | None:
    """The kind of attribute that a column's name speaks of, as RaceDesc and date_of_birth do."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z\d])|(?<=[A-Z])(?=[A-Z][a-z]{2})|\W", " ", name)
    words = AGE_OF_A_THING.sub("", header_key(parted))
    return next((kind for kind, pattern in NAMES.items() if re.search(pattern, words)), None)


def attributes_among(columns: Mapping[str, Column]) -> dict[str, str]:
    """The protected columns, each with its kind. Those whose names say so come first."""
    named = {name: kind for name in columns if (kind := named_attribute(name))}
    others = (name for name in columns if name not in named)
    worded = {name: _worded(columns[name], SEX not in named.values()) for name in others}
    return named | {name: kind for name, kind in worded.items() if kind}


def _worded(column: Column, initials: bool) -> str | None:
    """The kind of which two or more usual values fill most rows.

    F and M also stand for felony and misdemeanour, and so count only with `initials`.
    """
    if not isinstance(column, Text) or np.count_nonzero(column.counts()) > MAX_VALUES:
        return None
    text = column.merged()[0]
    levels, counts = [level.casefold() for level in text.levels], text.counts()
    if COLOURS.intersection(levels) or (not initials and {"f", "m"} <= {*levels}):
        return None
    for kind, patterns in VALUES.items():
        fits = np.array(
            [[bool(re.fullmatch(p, level)) for level in levels] for p in patterns], bool
        )
        if fits.any(axis=1).sum() > 1 and counts @ fits.any(axis=0) > MIN_COVERED * counts.sum():
            return kind
    return None
