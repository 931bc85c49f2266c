"""Values far beyond the fitted ones."""

import warnings

import numpy as np
import pandas as pd
import pytest

import pyro_icebreaker as ib

BRIEF = ib.Config(num_steps=200)
pytestmark = pytest.mark.filterwarnings("error::pyro_icebreaker.IcebreakerWarning")


def labs(size, seed):
    """Six labs around 5, with a spread of 0.5 and correlations of a half."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(size, 1)) + rng.normal(size=(size, 6))
    return pd.DataFrame(5 + values * 0.5 / 2**0.5, columns=list("abcdef"))


def doubled(num_unrelated):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, num_unrelated))).rename(columns=str)
    x = rng.uniform(0, 10, 200)
    return table.assign(x=x, y=2 * x + rng.normal(0, 0.5, 200))


@pytest.fixture(scope="module")
def posterior():
    return ib.fit(labs(100, seed=0), config=BRIEF)


@pytest.mark.parametrize("column", ["a", "c", "e"])
@pytest.mark.parametrize("slip", [47.0, -999.0, 1e9])
def test_a_slip_does_not_take_its_rows_fills_with_it(posterior, column, slip):
    rows = labs(3, seed=1).assign(f=np.nan).set_axis(["p", "q", "r"])
    slipped = rows.copy()
    slipped.loc["q", column] = slip
    with pytest.warns(
        ib.IcebreakerWarning, match=f"'{column}' lies far beyond.* row 'q', and the oth"
    ):
        filled, draws = posterior.impute(slipped), posterior.sample_array(slipped, 100)
    usual = posterior.impute(rows)
    assert filled.loc["q", "f"] == pytest.approx(usual.loc["q", "f"], abs=1.0)
    assert np.abs(draws[:, 1, -1] - 5).max() < 3
    pd.testing.assert_frame_equal(filled.drop("q"), usual.drop("q"), atol=1e-4)
    # The user's value is never changed in what comes back.
    assert filled.loc["q", column] == slip and (draws[:, 1, "abcdef".index(column)] == slip).all()


def test_a_row_that_is_far_out_as_a_whole_is_believed(posterior):
    row = pd.DataFrame(12.0, [0], list("abcde"))
    with pytest.warns(ib.IcebreakerWarning, match="follow it"):
        assert posterior.impute(row)["f"].item() == pytest.approx(5 + 7 * 5 / 6, abs=1.5)


def test_densities_are_those_of_the_row_as_it_is_taken(posterior):
    truth = labs(5, seed=1).assign(a=47.0)
    with pytest.warns(ib.IcebreakerWarning, match="rows 0, 1, 2, 3, 4"):
        scores = posterior.log_prob(truth.drop(columns="c"), truth)["c"]
    assert scores.between(-5, 0.3).all()
    # A true value is scored as it stands.
    assert (posterior.log_prob(truth.drop(columns="a"), truth)["a"] < -20).all()


def test_belief_fades_with_no_jump(posterior):
    values = np.arange(5.0, 20.0, 0.05)
    rows = pd.DataFrame({"a": values, "b": 5.0, "c": 5.0, "d": 5.0})
    with warnings.catch_warnings(action="ignore", category=ib.IcebreakerWarning):
        filled = posterior.impute(rows)["f"]
    assert filled.diff().abs().max() < 0.05


def test_unrelated_cells_do_not_outvote_a_firm_relation():
    table = doubled(num_unrelated=10)
    rows = table.head(2).assign(x=[40.0, 100.0], y=np.nan)
    with pytest.warns(ib.IcebreakerWarning, match="rows 0, 1, and the predictions there follow it"):
        filled = ib.fit(table, config=BRIEF).impute(rows)["y"]
    np.testing.assert_allclose(filled, [80, 200], rtol=0.2)


def test_one_slip_in_the_fit_does_not_end_a_relation_at_the_fitted_range():
    table = doubled(num_unrelated=0)
    table.loc[0, ["x", "y"]] = 1000.0, np.nan
    filled = ib.fit(table, config=BRIEF).impute(pd.DataFrame({"x": [20.0, 1000.0]}))["y"]
    assert filled[0] == pytest.approx(40, rel=0.15) and filled[1] < 30


def test_a_derived_column_does_not_vouch_for_its_part():
    table = labs(100, seed=0).drop(columns=["d", "e"]).assign(twice=lambda t: 2 * t["a"])
    posterior = ib.fit(table, schema={"twice": {"formula": "2 * a"}}, config=BRIEF)
    with pytest.warns(ib.IcebreakerWarning, match="'a' lies far beyond"):
        filled = posterior.impute(pd.DataFrame({"a": [47.0], "b": 5.0, "c": 5.0}))
    assert filled["twice"].item() == 94 and filled["f"].item() == pytest.approx(5, abs=1)
