"""The report, as a file and in a notebook."""

from __future__ import annotations

import html
from dataclasses import dataclass, field

from ._arguments import PathLike
from ._saving import Saveable


@dataclass(frozen=True)
class Report(Saveable):
    """One page, which works offline. A notebook shows it inline."""

    html: str = field(repr=False)

    def save(self, path: PathLike) -> None:
        """Writes the page."""
        self._write(path, self.html.encode(), "html")

    def _repr_html_(self) -> str:
        # In a frame of its own, it can touch neither the notebook's styles nor its data.
        style = "width: 100%; height: 800px; border: 0; resize: vertical"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'
