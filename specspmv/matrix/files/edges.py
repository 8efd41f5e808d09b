"""Edge lists: a line for each entry, holding its row, its column and perhaps its value."""

import csv
import re
from dataclasses import dataclass
from itertools import chain
from typing import TextIO

import numpy as np
import scipy.sparse as sp

from specspmv.matrix import validate
from specspmv.matrix.assemble import index_type
from specspmv.matrix.files.lines import Lines, chunks, line_error

_NODE = r"\W?_?(node|vertex)?_?(id)?"

# The columns, in their order unless a line of names gives another, with what each may be called.
_NAMES = {
    "source": rf"(from|source|src|start|row){_NODE}|[ui]|(node|id|v)\W?_?1",
    "target": rf"(to|target|dst|dest\w*|end|col\w*){_NODE}|[vj]|(node|id|v)\W?_?2",
    "weight": r"(edge\W?_?)?(weight|value)s?|val|data|w",
}

# networkx ends each line with the edge's attributes.
_ATTRIBUTES = re.compile(r"\{(?:'weight': ([^,}\n]*))?\}")
_QUOTED = re.compile(r'"([^",;\n]*)"')
_MISSING = "?"  # stands for an empty or misplaced field, and is refused as no number
# A spreadsheet writes #N/A, #DIV/0! or the like for a formula that failed. That is no comment.
_FAILED_CELL = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE)!)(?= *[\t,;\n]| *\Z)")
_COMMENT = re.compile(rf"\s*(%|(?!{_FAILED_CELL.pattern})#)")


@dataclass(frozen=True)
class _Unnamed:
    """The layout of a file whose columns have no names."""

    separator: str

    @classmethod
    def of(cls, line: str) -> "_Unnamed":
        data = cls(" ").plain(line).partition("%")[0]
        # A comma between spaced numbers is a decimal comma, which is left in to be refused.
        is_spaced = re.search(r"[\d.]\s+[-+\d.]", data)
        return cls(" " if is_spaced else ";" if ";" in data else ",")

    def plain(self, text: str) -> str:
        text = _QUOTED.sub(r"\1", _ATTRIBUTES.sub(r"\1", text))
        return _FAILED_CELL.sub(_MISSING, text).replace("#", "%").replace(self.separator, " ")


@dataclass(frozen=True)
class _Named:
    """The layout under a line of `width` names, of which those at `places` are read."""

    separator: str
    width: int
    places: tuple[int, ...]

    @classmethod
    def of(cls, number: int, line: str) -> "_Named":
        separator = next((mark for mark in "\t;," if mark in line), " ")
        names = [name.strip().lower() for name in _fields(line, separator)]
        source, target, weight = (
            [place for place, name in enumerate(names) if re.fullmatch(pattern, name)]
            for pattern in _NAMES.values()
        )
        others = [
            place for place, name in enumerate(names) if name and place not in source + target
        ]
        weight = weight or [2] * (others == [2] and bool(names[0]))
        if len(source) != 1 or len(target) != 1 or len(weight) != bool(others):
            raise line_error(
                number,
                line,
                f"expected numbered nodes, or names that show the columns ({', '.join(_NAMES)}); "
                "rename them, or if this is a title, put a # before it",
            )
        return cls(separator, len(names), (*source, *target, *weight))

    def plain(self, text: str) -> str:
        return "\n".join(map(self._picked, text.split("\n")))

    def _picked(self, line: str) -> str:
        fields = [] if _COMMENT.match(line) else _fields(line, self.separator)
        if not any(field.strip() for field in fields):
            return ""
        if len(fields) < self.width or any(fields[self.width :]):
            return " ".join(_MISSING * len(self.places))
        picked = " ".join(fields[place].strip() or _MISSING for place in self.places)
        return picked.replace("%", _MISSING)  # in a field it starts no comment


def read_edges(stream: TextIO, is_named: bool = True) -> sp.coo_array:
    """The square matrix that just holds the edges.

    `is_named` is whether the file says that it is an edge list, and not just some table.
    """
    first, width, is_bare = _first_edge(stream)
    columns = tuple(_NAMES)[: max(width, 2)]
    every = chain([first], chunks(stream, first.start + 1, first.plain))
    pieces = [_edges(lines, columns) for lines in every]
    row, col, values = map(np.concatenate, zip(*pieces, strict=True))
    if not is_named:
        _refuse_other_tables(first, row, col, values, width, is_bare)
    side = int(max(row.max(), col.max())) + 1
    return sp.coo_array((values, (row, col)), shape=validate.check_shape((side, side)))


def _first_edge(stream: TextIO) -> tuple[Lines, int, bool]:
    """Its line, its columns, and whether neither comments nor names come before it."""
    named, is_bare = None, True
    for number, line in enumerate(iter(stream.readline, ""), 1):
        if re.match(r"(?i)\s*%+\s*MatrixMarket\s", line):
            raise line_error(number, line, "this is no edge list; end the file's name in .mtx")
        layout = named or _Unnamed.of(line)
        data = layout.plain(line).partition("%")[0].strip()
        if data[:1].isalpha() and not named:
            named = _Named.of(number, line)
        elif data:
            width = len(named.places if named else data.split())
            return Lines(number, line, layout.plain), width, is_bare
        is_bare = is_bare and not line.strip()
    raise ValueError("the edge list is empty, so the matrix has no shape")


def _fields(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.replace('"', "").split()
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a field of more than 100,000 characters
        return [line]


def _edges(lines: Lines, columns: tuple[str, ...]) -> tuple[np.ndarray, ...]:
    table = lines.table(
        columns, "give every line the same columns, and name them if there are over three"
    )
    weights = table[:, 2].copy() if len(columns) == 3 else np.ones(len(table))
    return _nodes(lines, table[:, 0]), _nodes(lines, table[:, 1]), weights


def _nodes(lines: Lines, numbers: np.ndarray) -> np.ndarray:
    is_index = (numbers == np.floor(numbers)) & (numbers >= 0)
    lines.refuse(~is_index, "a node is a whole number, counted from 0")
    lines.refuse(
        numbers >= validate.MAX_SIDE,
        f"the node is past the limit of {validate.MAX_SIDE} rows; renumber the nodes from 0",
    )
    return numbers.astype(index_type((int(numbers.max(initial=0)),), 0))


def _refuse_other_tables(
    first: Lines, row: np.ndarray, col: np.ndarray, values: np.ndarray, width: int, is_bare: bool
) -> None:
    """Refuse the tables that pass for edge lists, but more likely mean another matrix."""
    if width == 3 and (values[0], row[0], col[0]) == (len(row) - 1, row.max(), col.max()):
        other = "the size line of a Matrix Market file without a banner: add one"
    elif is_bare and len(row) == width:
        other = "a row of a dense matrix: load it with numpy.loadtxt"
    else:
        return
    advice = f"this may be {other}, or if it is an edge, end the file's name in .edges"
    raise line_error(first.start, first.text, advice)
