"""What the user says about columns, in code or in a schema file, as `Column`s."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.files.schema_file import read_schema
from pyro_icebreaker.tables.cells import listed, shown
from pyro_icebreaker.tables.inference import infer_schema
from pyro_icebreaker.tables.schema import (
    Categorical,
    Column,
    Ordinal,
    Schema,
    SchemaLike,
    kind_named,
)

_FIELDS = (
    *("type", "levels", "unit", "min", "max"),
    *("formula", "asked_if", "otherwise", "missing", "location", "scale", "per"),
)
_SYNONYMS = {"kind": "type", "minimum": "min", "maximum": "max"}


def table_schema(
    table: pd.DataFrame, schema: SchemaLike = None, *, target: Any = None, partial: bool = False
) -> Schema:
    """A type for every column of `table`: the one that `schema` declares, else an inferred one.

    `target` is a name or a list of names. A `partial` table is some columns of a larger one, so
    its formulas and conditions may name others.
    """
    where = f"{schema}: " if isinstance(schema, str | os.PathLike) else "schema: "
    return infer_schema(table, declared_columns(schema), target, where, partial)


def declared_columns(schema: SchemaLike) -> dict[Any, Column]:
    """The columns that `schema` speaks of, by the names it uses."""
    if schema is None:
        return {}
    if isinstance(schema, Mapping):
        return {name: _column(name, declaration) for name, declaration in schema.items()}
    return read_schema(schema)


def _column(name: Any, declaration: Any) -> Column:
    if isinstance(declaration, Column):
        return declaration if declaration.name == name else replace(declaration, name=name)
    if isinstance(declaration, Ordinal):
        return Column(name, "ordinal", declaration.levels, declared=True)
    if isinstance(declaration, Categorical):
        return Column(name, "categorical", declaration.levels, declared=True)
    if isinstance(declaration, str):
        kind = kind_named(declaration)
        return Column(name, kind, declared=kind != "unknown")
    if isinstance(declaration, Mapping):
        return _from_fields(name, declaration)
    # A likelihood says as which built-in type its values are read and checked.
    if hasattr(declaration, "declaration") and not isinstance(declaration, type):
        return replace(_column(name, declaration.declaration()), likelihood=declaration)
    raise IcebreakerError(
        f"column {shown(name)}: declare a type by its name, such as 'positive', with Ordinal([...])"
        f", Categorical([...]), a dict of fields or a Likelihood(), not {shown(declaration)}"
    )


def _from_fields(name: Any, declaration: Mapping[str, Any]) -> Column:
    """A dict that has the fields of a line in a schema file."""
    fields = {_SYNONYMS.get(key, key): value for key, value in declaration.items()}
    if unknown := [key for key in fields if key not in _FIELDS]:
        raise IcebreakerError(
            f"column {shown(name)}: there is no field {listed(unknown)}; "
            f"the fields are {', '.join(_FIELDS)}"
        )
    fields = {key: value for key, value in fields.items() if value is not None}
    typed = _column(name, fields.pop("type", "categorical" if "levels" in fields else "unknown"))
    attributes = {"min": "minimum", "max": "maximum"}
    return replace(typed, **{attributes.get(key, key): value for key, value in fields.items()})
