"""Awkward matrices: any of the PATTERNS, filled with any of the NUMBERS.

They are as small as what they provoke allows, since some methods compile every entry.
"""

import functools

import numpy as np
import scipy.sparse as sp

from specspmv import gallery

PAST_16_BITS = 66_000


def from_rows(rows, cols):
    """The pattern with these columns in each row."""
    rows = [np.unique(np.asarray(row, np.int32)) for row in rows]
    indptr = np.cumsum([0, *map(len, rows)])
    indices = np.concatenate([np.empty(0, np.int32), *rows])
    return sp.csr_array((np.ones(len(indices)), indices, indptr), shape=(len(rows), cols))


def _some(rng, cols, count):
    return rng.choice(cols, count, replace=False)


def _nearly_full(rows, cols):
    return lambda rng: sp.csr_array(rng.random((rows, cols)) < 0.8)


def _empty_rows(rng):
    """The first and last rows, a long stretch, and many single ones."""
    lengths = rng.integers(1, 7, 70) * (rng.random(70) < 0.6)
    lengths[:2] = lengths[20:45] = lengths[-3:] = 0
    return from_rows([_some(rng, 50, length) for length in lengths], 50)


def _few_rows(rng):
    """Hypersparse: of the panels of 512 rows, the second is empty and the last is short."""
    rows = np.r_[0, 511, 1024 + _some(rng, 1030, 40), 2058].repeat(6)
    return sp.coo_array((np.ones(len(rows)), (rows, rng.integers(0, 90, len(rows)))), (2059, 90))


def _tall(rng):
    """Nearly all rows are empty, and those that are not lie on both sides of row 65,536."""
    rows = np.r_[0, np.repeat(np.arange(65_520, 65_560), 3), PAST_16_BITS - 1]
    places = rows, rng.integers(0, 12, len(rows))
    return sp.coo_array((np.ones(len(rows)), places), shape=(PAST_16_BITS, 12))


def _wide(rng):
    """Rows that 16 bits span from some origin, rows that they just fail to, and far ones."""
    cols = 2 * PAST_16_BITS
    near = [cols - 1 - _some(rng, 3000, 6) for _ in range(32)]
    edge = [[9, 20 + row, 500, 9 + 65_535 + row // 8] for row in range(16)]
    far = [[0, rng.integers(cols), cols - 1] for _ in range(11)]
    return from_rows([*near, *edge, *far, cols - 1 - _some(rng, 9000, 130)], cols)


def _dense_long_row(rng):
    short = [_some(rng, 603, 2) for _ in range(9)]
    return from_rows([*short[:4], np.delete(np.arange(603), [5, 300]), *short[4:]], 603)


def _scattered_long_rows(rng):
    return from_rows([_some(rng, 40_001, count) for count in (3, 4201, 0, 601, 101, 33)], 40_001)


def _shared_columns(rng):
    """Runs of two, three and seven equal rows, and of one."""
    sizes = rng.permutation(np.repeat([1, 2, 3, 7], 27))
    distinct = [_some(rng, 500, rng.integers(3, 5)) for _ in sizes]
    return from_rows([distinct[i] for i in np.repeat(np.arange(len(sizes)), sizes)], 500)


def _short_diagonals(rng):
    """Every eight rows have a stencil of their own, so that none is common."""
    starts = [_some(rng, 293, 3) for _ in range(40)]
    return from_rows([start + lane for start in starts for lane in range(8)], 300)


def _clustered(rng):
    """The columns of eight rows fall in a few short windows, one of which ends with `x`."""
    rows = []
    for span in [4, 8, 16] * 4:
        bases = [0, *_some(rng, 12, 3) * 20 + 20, 301 - span]
        rows += [bases + rng.integers(0, span, len(bases)) for _ in range(8)]
    return from_rows(rows, 301)


def _mesh(rng):
    """Symmetric, in dense blocks of any side that divides 12, but for a few rows of each kind."""
    stored = np.kron([[1, 0, 1, 0], [0, 0, 0, 0], [1, 0, 0, 1], [0, 0, 1, 1]], np.ones((12, 12)))
    stored = sp.block_diag([stored, [[1]]]).toarray()
    stored[40, 48] = stored[48, 40] = 1
    return sp.csr_array(stored)


PATTERNS = {
    "no_entries": lambda rng: sp.csr_array((19, 19)),
    "0xn": lambda rng: sp.csr_array((0, 9)),
    "nx0": lambda rng: sp.csr_array((9, 0)),
    "1xn": _nearly_full(1, 37),
    "nx1": _nearly_full(37, 1),
    "3x5": _nearly_full(3, 5),
    "9x7": _nearly_full(9, 7),
    "15x17": _nearly_full(15, 17),
    "dense": lambda rng: sp.csr_array(np.ones((16, 16))),
    "empty_rows": _empty_rows,
    "few_rows": _few_rows,
    "tall": _tall,
    "wide": _wide,
    "dense_long_row": _dense_long_row,
    "scattered_long_rows": _scattered_long_rows,
    "shared_columns": _shared_columns,
    "short_diagonals": _short_diagonals,
    "clustered": _clustered,
    "grid": lambda rng: gallery.poisson(9, 11),
    "dense_band": lambda rng: gallery.banded(53, range(-13, 14)),
    "blocks": lambda rng: gallery.blocks(13, 3),
    "mesh": _mesh,
    "graph": lambda rng: gallery.graph(270, 3),
    # Enough work for threads to take several chunks each, and to steal them.
    "large_grid": lambda rng: gallery.poisson(257, 257),
}


def _random(rng, count):
    return rng.uniform(0.5, 1.5, count) * rng.choice([-1, 1], count)


def _keyed(key):
    """A random value for each distinct `key(row, column)`."""

    def numbers(rng, row, col):
        distinct, codes = np.unique(key(row, col), return_inverse=True)
        return _random(rng, len(distinct))[codes]

    return numbers


def _among(count):
    return lambda rng, row, col: rng.choice(_random(rng, count), len(row))


def _special(rng, row, col):
    """Mostly ordinary values, so that most rows stay finite."""
    values, lot = _random(rng, len(row)), rng.permutation(len(row))
    values[lot[::5]], values[lot[1::9]] = 0.0, -0.0
    rare = lot[2 : 2 + min(6, len(row) // 8)]
    values[rare] = np.resize([np.inf, np.nan, -np.inf], len(rare))
    return values


NUMBERS = {
    "random": lambda rng, row, col: _random(rng, len(row)),
    "special": _special,
    "symmetric": _keyed(lambda row, col: np.minimum(row, col) << 32 | np.maximum(row, col)),
    "one_value": _among(1),
    "by_row": _keyed(lambda row, col: row),
    "by_column": _keyed(lambda row, col: col),
    "factored": lambda rng, row, col: (
        (-1.0) ** row / np.sqrt(row % 97 + 2.0) / np.sqrt(col % 89 + 3.0)
    ),
    "by_diagonal": _keyed(lambda row, col: np.where(row == col, row << 32, col - row)),
    "periodic": _keyed(lambda row, col: row % 8 << 32 | (col - row) % 13),
    "signs": lambda rng, row, col: rng.choice([-1.0, 1.0, 0.0], len(row), p=[0.45, 0.45, 0.1]),
    "7_values": _among(7),
    "16_values": _among(16),
    "100_values": _among(100),
    "bytes": lambda rng, row, col: rng.integers(-128, 128, len(row)),
    "shorts": lambda rng, row, col: rng.integers(-32_768, 32_768, len(row)),
    "singles": lambda rng, row, col: _random(rng, len(row)).astype(np.float32),
}


@functools.cache
def pattern(name):
    found = sp.csr_array(PATTERNS[name](np.random.default_rng(0)))
    found.sum_duplicates()
    return found


def with_values(structure, values, dtype):
    """An imaginary part follows from the real one, so that what compresses still does."""
    real = np.asarray(values, np.float64)
    data = real.astype(dtype)
    if data.dtype.kind == "c":
        data.imag = (abs(real) - 1) / 2
    return sp.csr_array((data, structure.indices, structure.indptr), shape=structure.shape)


def filled(structure, numbers, dtype="float64"):
    row = np.repeat(np.arange(structure.shape[0]), np.diff(structure.indptr))
    values = NUMBERS[numbers](np.random.default_rng(1), row, structure.indices.astype(np.int64))
    return with_values(structure, values, dtype)


@functools.lru_cache(maxsize=64)
def matrix(name, numbers, dtype="float64"):
    return filled(pattern(name), numbers, dtype)
