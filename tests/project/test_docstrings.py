"""Every public name has a numpydoc docstring with an example. The suite runs the examples."""

import doctest
import inspect
import re

import pytest
from public import PUBLIC

MADE_BY_THE_LIBRARY = {"Audit", "Comparison", "Frontier", "Monitor", "Result", "Scan"}
"""Users never call these classes, so their docstrings list attributes and not parameters."""

NAMES = [name for name, value in PUBLIC.items() if not inspect.ismodule(value)]


def sections(value):
    """By title. The docstring must be the object's own, not an inherited one."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(value.__doc__ or ""), flags=re.M)
    return dict(zip(["Summary", *parts[1::2]], parts[::2], strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_has_a_summary_and_an_example(name):
    found = sections(PUBLIC[name])
    assert found["Summary"].strip()
    assert doctest.DocTestParser().get_examples(found.get("Examples", ""))


@pytest.mark.parametrize("name", [name for name in NAMES if not name.endswith("Warning")])
def test_a_docstring_explains_exactly_the_parameters(name):
    found = sections(PUBLIC[name])
    if name in MADE_BY_THE_LIBRARY:
        assert "Attributes" in found
        return
    entries = re.findall(r"^([\w*, ]*\w)(?: :|$)", found.get("Parameters", ""), re.M)
    listed = {part.strip("* ") for entry in entries if entry[0] != " " for part in entry.split(",")}
    assert listed == set(inspect.signature(PUBLIC[name]).parameters)
