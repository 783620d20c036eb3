"""Blocks of a document, and their forms as text, in a notebook and on a page."""
