"""Text that is matched as `normalize_text` matches it, at one cost for any number of texts."""

from collections.abc import Iterable, Mapping
from unicodedata import normalize

import numpy as np

from evenhand.artifacts.onnx.graph import Value, where
from evenhand.data.columns import normalize_text
from evenhand.data.parsing import NUMBER

SPACES = "\t\n\r\xa0\u3000 "
TRUTH_WORDS = ("false", "False", "FALSE", "true", "True", "TRUE")
END = "."
"""A last word for every text, so that none is empty."""
SPARE = 16
"""The splits at each kind of space beyond those of the longest text, to allow for extra spaces."""
FACTORS = 2**23
"""Words and places are numbered below this, so that a fingerprint is exact even as a double."""
UNMATCHED = -2


def is_one_of(cells: Value, texts: Iterable[str]) -> Value:
    """Whether each cell is one of some texts, in any spelling."""
    return loosely_mapped(cells, dict.fromkeys(texts, 0)).equals(0)


def loosely_mapped(cells: Value, codes: Mapping[str, int]) -> Value:
    """Each cell's code, by its exact spelling or else loosely; -1 if it has none."""
    if not codes:
        return cells.mapped({"": -1}, -1)
    exact = cells.mapped({"": -1, **codes}, UNMATCHED)
    unmatched = exact.equals(UNMATCHED).reshape(-1)

    def completed() -> Value:
        rows = unmatched.apply("NonZero", gives=np.int64).reshape(-1, 1)
        found = _by_words(cells.apply("GatherND", rows).reshape(-1), codes)
        return exact.apply("ScatterND", rows, found)

    return cells.graph.if_any(unmatched, completed, exact)


def _by_words(cells: Value, codes: Mapping[str, int]) -> Value:
    """The codes of a vector of cells, as a column, whatever their letter case and their spaces.

    Each word and each place has a random number. A text's fingerprint is the sum over its words of the
    product of the two, which two texts share by a chance of about 1e-13.
    """
    loose = {normalize_text(text): code for text, code in codes.items()}
    texts = {(*text.split(), END): code for text, code in loose.items()}
    for text in codes:  # normalising may split a word, as it does at an accent that stands alone
        texts.setdefault((*map(normalize_text, text.split()), END), loose[normalize_text(text)])
    spaces = sorted({char for text in codes for char in text if char.isspace()} - set(SPACES))
    spellings = _spellings([*(word for text in codes for word in text.split()), END])
    words = sorted({*spellings.values(), *(word for text in texts for word in text)})
    random, longest = np.random.default_rng(0), max(map(len, texts), default=1)
    unknown, *numbers = (1 + random.choice(FACTORS - 1, len(words) + 1, replace=False)).tolist()
    number = dict(zip(words, numbers, strict=True))
    places = random.integers(1, FACTORS, longest + 2)
    known = {
        int(places[1 : len(text) + 1] @ [number[word] for word in text]): code
        for text, code in texts.items()
    }
    pieces = cells.apply("StringConcat", f" {END}")
    pieces = pieces.apply("StringNormalizer", case_change_action="LOWER", locale="C")
    for space in (*spaces, *SPACES):
        pieces = pieces.apply("StringSplit", outputs=2, delimiter=space, maxsplit=longest + SPARE)
    table = {"": 0} | number | {spelling: number[word] for spelling, word in spellings.items()}
    found = pieces.reshape(0, -1).mapped(table, unknown)
    place = (found > 0).astype(np.int64).apply("CumSum", 1)
    place = where(place > longest, longest + 1, place)
    return (found * place.entries_of(places)).sum().mapped(known)


def _spellings(words: Iterable[str]) -> dict[str, str]:
    """The normal form of each usual spelling of some words.

    Only ASCII letters are in lower case, since a runtime may lack the locale to lower any others.
    """
    found = {}
    for word in sorted({part for one in words for part in (one, *normalize_text(one).split())}):
        cases = (word, word.lower(), word.upper(), word.title(), word.capitalize())
        for form in (*cases, *(normalize(kind, case) for case in cases for kind in ("NFC", "NFD"))):
            found[form.encode().lower().decode()] = normalize_text(form)
    return found


def as_numbers(cells: Value) -> Value:
    """The numbers that cells of text spell, and NaN in the other cells."""
    numeric = cells.apply("RegexFullMatch", gives=bool, pattern=f"(?i) *{NUMBER[1:-1]} *")
    truth = cells.mapped({w: int(at > 2) for at, w in enumerate(TRUTH_WORDS)}, 2)
    return where(numeric, cells, truth.entries_of(["0", "1", "NaN"])).astype(np.float64)
