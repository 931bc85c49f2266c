"""Arithmetic and conditions on a row's cells, as data that is checked and never run as code.

The text is split into tokens here, Python's parser only arranges them in a tree, and a small
interpreter walks that tree. Every number is a float, so no text can take long to work out.
"""

import ast
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.tables.cells import fold, listed, shown

MAX_CHARACTERS = 4_000
MAX_DEPTH = 150  # a sum is as deep as it has parts

FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "abs": np.abs,
    "ceil": np.ceil,
    "exp": np.exp,
    "floor": np.floor,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "max": lambda *values: reduce(np.maximum, values),
    "min": lambda *values: reduce(np.minimum, values),
    "round": np.round,
    "sqrt": np.sqrt,
}
_OF_SEVERAL = ("max", "min")
_ARITHMETIC: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_COMPARISONS: dict[type, np.ufunc] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_RESPELLED = {"^": "**", "=": "==", "<>": "!=", "&": "and", "|": "or", "≤": "<=", "≥": ">="}
_TRUTH_VALUES = {"True": 1.0, "False": 0.0}
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<word>[^\W\d][\w.]*)
      | `(?P<name>[^`]+)`
      | (?P<level>"[^"]*"|'[^']*'|“[^”]*”|‘[^’]*’)
      | (?P<sign>\*\*|[=!<>]=|<>|[-+*/^=<>≤≥&|(),\[\]])
      | (?P<other>\S)
    )""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class _Coded:
    """A column of levels, held as their positions."""

    name: str
    positions: np.ndarray
    levels: Sequence[Any]
    listed_in_full: bool


class Expression:
    """A checked expression, such as ``weight / (height / 100) ** 2`` or ``employed == "yes"``.

    It may hold column names (in backquotes if they have spaces or signs), numbers, quoted levels,
    ``+ - * / **``, comparisons, ``in (...)``, ``and``, ``or``, ``not`` and `FUNCTIONS`.
    `where` opens each message, for example ``"column 'bmi': "``.
    """

    def __init__(self, text: str, where: str = "") -> None:
        if not isinstance(text, str) or not text.strip():
            raise IcebreakerError(f"{where}a formula must be text, not {shown(text)}")
        self.text, self._where = text.strip(), where
        if len(text) > MAX_CHARACTERS:
            self._refuse(f"is over the limit of {MAX_CHARACTERS:,} characters")
        self._names: dict[str, str] = {}  # by the stand-in that Python's parser sees
        try:
            self._tree = ast.parse(" ".join(self._tokens()), mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            self._refuse("cannot be read; check its brackets, and put a name with spaces in `...`")
        self._check(self._tree, depth=0)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, in order of first mention."""
        return tuple(dict.fromkeys(self._names.values()))

    @property
    def is_column(self) -> bool:
        """Whether it is a column's name and no more."""
        return isinstance(self._tree, ast.Name)

    @property
    def is_condition(self) -> bool:
        """Whether its value is true or false."""
        node = self._tree
        negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        return negation or isinstance(node, ast.Compare | ast.BoolOp)

    @property
    def logged_columns(self) -> set[str]:
        """The columns that stand inside a logarithm or a root."""
        calls = [node for node in ast.walk(self._tree) if isinstance(node, ast.Call)]
        logs = [call for call in calls if ast.unparse(call.func).startswith(("log", "sqrt"))]
        inside = {node.id for log in logs for node in ast.walk(log) if isinstance(node, ast.Name)}
        return {name for stand_in, name in self._names.items() if stand_in in inside}

    def check_columns(self, known: Iterable[Any]) -> None:
        """Refuse a name that is not among `known`."""
        known = list(known)
        for name in self.columns:
            if name not in known:
                self._refuse(f"names {shown(name)}, which is not a column: {listed(known)}")

    def evaluate(self, values: Any, levels: Mapping[Any, Sequence[Any]] = {}) -> np.ndarray:
        """The value as floats; true is 1 and false is 0. It is NaN where it cannot be known.

        `values` is a DataFrame, or maps names to arrays that broadcast. A column in `levels` is
        given as positions among those levels, and compares in their order. ``a and b`` is false
        once either is, even if the other is unknown. Dividing by 0 and the like give NaN.
        """
        self.check_columns(values.keys())
        cells = {name: self._column(name, values[name], levels) for name in self.columns}
        with np.errstate(all="ignore"):
            result = self._number(self._tree, cells)
        return np.where(np.isfinite(result), result, np.nan)

    def linear_form(self) -> tuple[dict[str, float], float] | None:
        """(weights by column, constant) if the expression is a weighted sum, else None."""
        if self._degree(self._tree) > 1:
            return None
        corners = np.eye(len(self.columns), len(self.columns) + 1)  # the last one is the origin
        at = np.atleast_1d(self.evaluate(dict(zip(self.columns, corners, strict=True))))
        return dict(zip(self.columns, (at[:-1] - at[-1]).tolist(), strict=True)), float(at[-1])

    def _refuse(self, cause: str) -> NoReturn:
        text = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        raise IcebreakerError(f"{self._where}the formula {text!r} {cause}") from None

    def _tokens(self) -> Iterable[str]:
        for match in _TOKEN.finditer(self.text):
            kind = str(match.lastgroup)
            token = match[kind]
            is_called = self.text[match.end() :].lstrip().startswith("(")
            if kind == "other":
                self._refuse(f"holds {token!r}, which is not allowed")
            elif kind == "number":
                yield repr(min(float(token), np.finfo(float).max.item()))
            elif kind == "level":
                yield repr(token[1:-1])
            elif kind == "sign":
                yield _RESPELLED.get(token, token)
            elif kind == "word" and token.lower() in ("and", "or", "not", "in"):
                yield token.lower()
            elif kind == "word" and token in _TRUTH_VALUES:
                yield repr(_TRUTH_VALUES[token])
            elif is_called:
                if token not in FUNCTIONS:
                    allowed = ", ".join(FUNCTIONS)
                    self._refuse(f"calls {shown(token)}; the allowed functions are {allowed}")
                yield token
            else:
                stand_in = f"column_{len(self._names)}"
                self._names[stand_in] = token
                yield stand_in

    def _check(self, node: ast.expr, depth: int) -> None:
        if depth > MAX_DEPTH:
            self._refuse(f"has more than {MAX_DEPTH} parts in a chain")
        parts: list[ast.expr] = []
        match node:
            case ast.Name() | ast.Constant(value=float()):
                pass
            case ast.Constant(value=level):
                self._refuse(f"uses the level {shown(level)} outside a comparison")
            case ast.UnaryOp(operand=operand):
                parts = [operand]
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                parts = [left, right]
            case ast.BoolOp(values=values):
                parts = values
            case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
                if len(args) < 2 if name in _OF_SEVERAL else len(args) != 1:
                    wanted = "two values or more" if name in _OF_SEVERAL else "one value"
                    self._refuse(f"must give {name} {wanted}")
                parts = args
            case ast.Compare():
                sides = [side for _, a, bs in _comparisons(node) for side in (a, *bs)]
                parts = [side for side in sides if not isinstance(side, ast.Constant)]
            case _:
                part = re.sub(r"column_\d+", lambda m: self._names.get(m[0], ""), ast.unparse(node))
                self._refuse(f"holds {shown(part)}, which is not allowed")
        for part_node in parts:
            self._check(part_node, depth + 1)

    def _degree(self, node: ast.AST) -> int:
        """0 for a constant, 1 for a weighted sum of columns, more for anything else."""
        if isinstance(node, ast.Name):
            return int(node.id in self._names)
        degrees = [self._degree(n) for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr)]
        match node:
            case ast.BinOp(op=ast.Add() | ast.Sub()) | ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                return max(degrees)
            case ast.BinOp(op=ast.Mult()):
                return sum(degrees)
            case ast.BinOp(op=ast.Div()):
                return degrees[0] + 2 * degrees[1]
        return 2 * sum(degrees)

    def _column(self, name: str, cells: Any, levels: Mapping[Any, Sequence[Any]]) -> Any:
        if name in levels:
            return _Coded(name, np.asarray(cells, dtype=float), levels[name], True)
        if isinstance(getattr(cells, "dtype", None), pd.CategoricalDtype):
            cells = cells.astype(object)
        cells = np.asarray(cells)
        if cells.dtype.kind in "biuf":
            return cells.astype(float)
        codes, found = pd.factorize(cells.ravel())
        return _Coded(name, np.where(codes < 0, np.nan, codes).reshape(cells.shape), found, False)

    def _number(self, node: ast.expr, cells: Mapping[str, Any]) -> np.ndarray:
        match node:
            case ast.Constant(value=float(value)):
                return np.asarray(value)
            case ast.Name(id=stand_in):
                return self._as_numbers(cells[self._names[stand_in]])
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return 1 - self._truth(operand, cells)
            case ast.UnaryOp(op=op, operand=operand):
                return self._number(operand, cells) * (-1 if isinstance(op, ast.USub) else 1)
            case ast.BinOp(left=left, op=op, right=right):
                a, b = self._number(left, cells), self._number(right, cells)
                return _unknown_with(a, b, _ARITHMETIC[type(op)](a, b))  # NaN ** 0 would be 1
            case ast.BoolOp(op=op, values=values):
                truths = [self._truth(value, cells) for value in values]
                return _all(truths) if isinstance(op, ast.And) else _any(truths)
            case ast.Call(func=ast.Name(id=name), args=args):
                return FUNCTIONS[name](*(self._number(arg, cells) for arg in args))
            case ast.Compare():
                return _all([self._holds(*step, cells) for step in _comparisons(node)])
        self._refuse("compares a quoted level with something that is not a column of levels")

    def _truth(self, node: ast.expr, cells: Mapping[str, Any]) -> np.ndarray:
        return np.sign(np.abs(self._number(node, cells)))

    def _as_numbers(self, column: Any) -> np.ndarray:
        if not isinstance(column, _Coded):
            return column
        texts = [x for x in column.levels if not isinstance(x, int | float | np.number | np.bool_)]
        if texts:
            self._refuse(
                f"uses {shown(column.name)} as a number, but it holds {shown(texts[0])}; "
                "compare it with a quoted level"
            )
        numbers = np.array([*column.levels, np.nan], dtype=float)
        return numbers[np.nan_to_num(column.positions, nan=-1).astype(int)]

    def _holds(
        self, op: ast.cmpop, left: ast.expr, rights: list[ast.expr], cells: Mapping[str, Any]
    ) -> np.ndarray:
        if isinstance(op, ast.In | ast.NotIn):
            found = _any([self._holds(ast.Eq(), left, [right], cells) for right in rights])
            return found if isinstance(op, ast.In) else 1 - found
        a, b = self._side(left, rights[0], op, cells), self._side(rights[0], left, op, cells)
        return _unknown_with(a, b, _COMPARISONS[type(op)](a, b))

    def _side(
        self, node: ast.expr, other: ast.expr, op: ast.cmpop, cells: Mapping[str, Any]
    ) -> np.ndarray:
        """One side of a comparison as numbers; a level and its column become positions."""
        for level, name in ((node, other), (other, node)):
            if not (isinstance(level, ast.Constant) and isinstance(level.value, str)):
                continue
            column = cells[self._names[name.id]] if isinstance(name, ast.Name) else None
            if isinstance(column, _Coded):
                position = self._position(level.value, column, op)
                return np.asarray(position) if level is node else column.positions
            if column is not None and np.isnan(column).all():  # nothing measured yet
                return column
        return self._number(node, cells)

    def _position(self, level: str, column: _Coded, op: ast.cmpop) -> float:
        if not column.listed_in_full and not isinstance(op, ast.Eq | ast.NotEq):
            self._refuse(f"puts the levels of {shown(column.name)} in order; declare it ordinal")
        for spell in (str, lambda text: fold(str(text))):
            spellings = [spell(known) for known in column.levels]
            if spell(level) in spellings:
                return float(spellings.index(spell(level)))
        if column.listed_in_full:
            self._refuse(
                f"names the level {shown(level)}, but those of {shown(column.name)} are "
                f"{listed(column.levels)}"
            )
        return -1.0


def _comparisons(node: ast.Compare) -> Iterable[tuple[ast.cmpop, ast.expr, list[ast.expr]]]:
    """The steps of ``a < b < c`` or ``a in (b, c)``, as (operator, left, right sides)."""
    lefts = [node.left, *node.comparators[:-1]]
    for op, left, right in zip(node.ops, lefts, node.comparators, strict=True):
        if isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.Tuple | ast.List):
            yield op, left, right.elts or [right]
        else:
            yield op, left, [right]


def _unknown_with(a: np.ndarray, b: np.ndarray, result: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(a) | np.isnan(b), np.nan, result)


def _all(truths: list[np.ndarray]) -> np.ndarray:
    return reduce(lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b), truths)


def _any(truths: list[np.ndarray]) -> np.ndarray:
    return 1 - _all([1 - truth for truth in truths])
