"""Rewrite the example matrices: `python matrices/generate.py [FOLDER]`."""

import gzip
import sys
from collections.abc import Callable
from pathlib import Path

import scipy.sparse as sp

from specspmv.matrix import gallery


def market_text(matrix: sp.csr_array, field: str, symmetry: str, comment: str) -> str:
    """Matrix Market text that, unlike `scipy.io.mmwrite`'s, is the same under every scipy."""
    stored = (sp.tril(matrix) if symmetry == "symmetric" else matrix).tocoo()
    lines = [
        f"%%MatrixMarket matrix coordinate {field} {symmetry}",
        f"% {comment}",
        f"{matrix.shape[0]} {matrix.shape[1]} {stored.nnz}",
    ]
    for row, col, value in zip(stored.row, stored.col, stored.data.tolist(), strict=True):
        lines.append(f"{row + 1} {col + 1}" + ("" if field == "pattern" else f" {value!r}"))
    return "\n".join(lines) + "\n"


def main(folder: Path) -> None:
    examples: list[tuple[str, Callable[..., sp.csr_array], tuple[int, ...], str, str]] = [
        ("poisson2d.mtx.gz", gallery.poisson, (100, 100), "real", "symmetric"),
        ("blocks.mtx.gz", gallery.blocks, (120, 3), "real", "general"),
        ("graph.mtx.gz", gallery.graph, (4000, 8), "pattern", "symmetric"),
        ("mesh.mtx", gallery.mesh, (100,), "real", "symmetric"),
    ]
    for name, generator, arguments, field, symmetry in examples:
        call = f"specspmv.matrix.gallery.{generator.__name__}({', '.join(map(str, arguments))})"
        content = market_text(generator(*arguments), field, symmetry, call).encode()
        # Without a time stamp, an unchanged matrix gives an unchanged file.
        if name.endswith(".gz"):
            content = gzip.compress(content, mtime=0)
        (folder / name).write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
