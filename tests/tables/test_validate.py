import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from pyro_icebreaker import IcebreakerError
from pyro_icebreaker.tables.schema import Column
from pyro_icebreaker.tables.validate import check_table, parse_column


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.zeros((2, 2)), "must be a pandas DataFrame"),
        (pd.DataFrame({"x": []}), "no rows"),
        (pd.DataFrame(index=[1]), "no columns"),
        (pd.DataFrame({"x": [1, 2]}, index=["a", "a"]), "more than one row named 'a'"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "more than one column named 'x'"),
        (pd.DataFrame({"x": [1, 2]}, index=["a", None]), "row number 2 has no name"),
        (pd.DataFrame({"x": [1, np.inf]}), "row 1, column 'x': the value is infinite"),
        (pd.DataFrame({"x": ["<1", -np.inf]}), "row 1, column 'x': the value is infinite"),
        (pd.DataFrame({"x": pd.arrays.SparseArray([np.nan, np.inf])}), "row 1, column 'x'"),
    ],
)
def test_what_is_not_a_table_is_refused(table, message):
    with pytest.raises(IcebreakerError, match=message):
        check_table(table)


def test_limits_become_values_with_a_censor():
    values, censor = parse_column(pd.Series([0, "<0.5", None, ">100", "2"]), Column("x", "real"))
    assert_array_equal(values, [0, 0.5, np.nan, 100, 2])
    assert_array_equal(censor, [0, -1, 0, 1, 0])


def test_levels_become_positions_but_numeric_levels_stay_numbers():
    text, _ = parse_column(pd.Series(["II", None, " i"]), Column("x", "ordinal", ("I", "II")))
    codes, _ = parse_column(pd.Series([20.0, 10.0]), Column("x", "categorical", (10, 20)))
    stars, _ = parse_column(pd.Series([3, 9]), Column("x", "ordinal", (2, 3, 4)))
    assert_array_equal(text, [1, np.nan, 0])
    assert_array_equal(codes, [1, 0])
    assert_array_equal(stars, [3, 9])


@pytest.mark.parametrize("dtype", [float, "Float64", "Sparse[float]", object, "category"])
def test_the_values_are_a_copy_whatever_the_dtype(dtype):
    series = pd.Series([1.5, np.nan, 0.0]).astype(dtype)
    values, _ = parse_column(series, Column("x", "real"))
    assert_array_equal(values, [1.5, np.nan, 0])
    values[0] = 9
    assert series[0] == 1.5


@pytest.mark.parametrize(
    ("kind", "levels", "value", "cause"),
    [
        ("positive", (), 0, "is not above 0"),
        ("nonnegative", (), -1, "is negative"),
        ("nonnegative", (), "<0", "is negative"),
        ("count", (), 1.5, "is not whole"),
        ("ordinal", (1, 2), 3, "is not one of the declared levels"),
    ],
)
def test_only_a_declared_type_refuses_a_number(kind, levels, value, cause):
    series = pd.Series([1, value], index=["a", "b"])
    assert np.isfinite(parse_column(series, Column("x", kind, levels))[0]).all()
    with pytest.raises(IcebreakerError, match=f"row 'b', column 'x': .* {cause}"):
        parse_column(series, Column("x", kind, levels, declared=True))


@pytest.mark.parametrize("column", [Column("x", "real"), Column("x", "binary", ("no", "yes"))])
def test_unknown_text_is_always_refused(column):
    with pytest.raises(IcebreakerError, match="row 1, column 'x': 'maybe' is not"):
        parse_column(pd.Series([None, "maybe"]), column)
