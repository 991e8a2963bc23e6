"""The figure that public `plot` methods return. Import this module lazily: matplotlib is slow to import."""

import io

from matplotlib.figure import Figure


class DisplayableFigure(Figure):
    """A `Figure` that a notebook displays even if pyplot has not activated the inline backend."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()
