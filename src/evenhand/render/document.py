"""The base class of results, which prints a result's document and shows it in a notebook."""

from abc import ABC, abstractmethod

from evenhand.render.blocks import Document
from evenhand.render.notebook import as_notebook
from evenhand.render.text import as_text


class Documented(ABC):
    @abstractmethod
    def document(self, page: bool = False) -> Document:
        """Yield all that the result has to say, starting with an untitled section.

        Text, notebook and report page all draw this. With `page`, a document adds the blocks that are
        for the page alone, and may lengthen its tables. It never leaves a statement out.
        """

    def __repr__(self) -> str:
        return as_text(self.document())

    def _repr_html_(self) -> str:
        return as_notebook(self.document())
