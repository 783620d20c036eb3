"""The settings of `make docs`. The site's source is the repository's root, so that it has the README."""

import re

import evenhand

project, release = "Evenhand", evenhand.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "benchmarks/**.md", "src/**.md"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
napoleon_use_ivar = True
html_theme, html_show_copyright, html_show_sourcelink = "furo", False, False


def add_contents(_, name, source):
    """The sidebar follows the README's table, which has a row for each part of the manual."""
    if name == root_doc:
        for part, links in re.findall(r"^\| (\w+) \| (\[.*)", source[0], re.MULTILINE):
            pages = "\n".join(re.findall(r"\]\((.*?)\.md\)", links))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {part}\n{pages}\n```\n"
    elif name == "docs/benchmarks":
        source[0] += "\n```{toctree}\n:hidden:\n:glob:\n/benchmarks/results/*\n```\n"


def setup(app):
    app.connect("source-read", add_contents)
