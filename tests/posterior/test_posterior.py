import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, truncnorm

import pyro_icebreaker as ib

NAN = np.nan


@pytest.fixture(scope="module")
def exact(linear_gaussian):
    """The posterior, a row with only a = 1.5, and the exact distribution of its y."""
    covariance = linear_gaussian.covariance
    y = norm(1.5 * covariance[0, 3] / covariance[0, 0], linear_gaussian.given([0])[3, 3] ** 0.5)
    return linear_gaussian.build(np.zeros((64, 4))), linear_gaussian.rows([1.5, NAN, NAN, NAN]), y


def test_marginals_match_the_gaussian_conditional(exact):
    posterior, row, y = exact
    assert posterior.impute(row).at[0, "y"] == pytest.approx(y.mean(), abs=0.005)
    for q in (0.05, 0.5, 0.9):
        assert posterior.quantile(row, q).at[0, "y"] == pytest.approx(y.ppf(q), abs=0.02)
    scores = posterior.log_prob(row, row.assign(y=0.2))
    assert scores.at[0, "y"] == pytest.approx(y.logpdf(0.2), abs=0.02)
    assert scores.drop(columns="y").isna().all(axis=None)
    below = posterior.log_prob(row, row.assign(y="<0.2")).at[0, "y"]
    assert below == pytest.approx(y.logcdf(0.2), abs=0.02)


def test_samples_are_joint_draws(linear_gaussian, exact):
    posterior, row, y = exact
    draws = pd.concat(posterior.sample(pd.concat([row] * 1000, ignore_index=True), 5))
    assert draws["y"].mean() == pytest.approx(y.mean(), abs=0.04)
    np.testing.assert_allclose(draws.cov(), linear_gaussian.given([0]), atol=0.04)


def test_a_censored_cell_is_evidence_and_is_drawn_within_its_limit(linear_gaussian, exact):
    posterior, covariance = exact[0], linear_gaussian.covariance
    table = pd.DataFrame({"a": ["<-0.5"] * 600})
    spread = covariance[0, 0] ** 0.5
    a = truncnorm(-np.inf, -0.5 / spread, scale=spread)
    draws = pd.concat(posterior.sample(table, 4))["a"]
    assert draws.max() < -0.5 and draws.mean() == pytest.approx(a.mean(), abs=0.04)
    filled = posterior.impute(table.head(1)).iloc[0]
    assert filled["a"] == "<-0.5"
    assert filled["y"] == pytest.approx(a.mean() * covariance[0, 3] / spread**2, abs=0.02)


def test_impute_keeps_the_table_and_beats_column_means(mixed):
    table = mixed.table.iloc[::-1, ::-1].assign()
    before, filled = table.copy(), mixed.posterior.impute(table)
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_frame_equal(filled.where(table.notna()), table)
    assert filled.notna().all(axis=None)
    gaps = table.index[table["real"].isna()]
    error = (filled["real"] - mixed.whole["real"])[gaps]
    assert error.std() < 0.7 * mixed.whole["real"].std()


def test_a_row_does_not_depend_on_its_neighbours(mixed):
    together = mixed.posterior.impute(mixed.table)
    for row in mixed.table.index[[0, 57, 119]]:
        alone = mixed.posterior.impute(mixed.table.loc[[row]])
        pd.testing.assert_frame_equal(alone, together.loc[[row]], rtol=1e-4)


def test_samples_are_valid_and_agree_with_the_marginals(mixed):
    posterior, row = mixed.posterior, pd.DataFrame({"real": [11.0]})
    draws = pd.concat(posterior.sample(pd.concat([row] * 100, ignore_index=True), 32))
    assert (draws["positive"] > 0).all() and draws["amount"].min() == 0
    assert (draws["count"] % 1 == 0).all() and draws["count"].min() >= 0
    for name in ("positive", "amount", "count"):
        assert draws[name].mean() == pytest.approx(posterior.impute(row).at[0, name], rel=0.07)
    for name in ("smoker", "site", "stage"):
        expected = posterior.probabilities(row, name).iloc[0]
        shares = draws[name].value_counts(normalize=True)[expected.index]
        np.testing.assert_allclose(shares, expected, atol=0.03)
    assert list(posterior.quantile(row, 0.5)) == ["real", "positive", "amount", "count", "stage"]


@pytest.mark.parametrize("name", ["real", "positive", "amount", "count", "site", "stage"])
def test_log_prob_adds_up_to_one_in_original_units(mixed, name):
    levels = mixed.posterior.schema[name].levels
    grid = np.linspace(-10, 30, 400) if name == "real" else np.geomspace(1e-3, 200, 400)
    values = list(levels) or {"count": np.arange(200.0), "amount": [0, *grid]}.get(name, grid)
    truth = pd.DataFrame({name: values})
    p = np.exp(mixed.posterior.log_prob(truth.mask(truth.notna()), truth)[name].to_numpy())
    total = p.sum() if levels or name == "count" else p[:-400].sum() + np.trapezoid(p[-400:], grid)
    assert total == pytest.approx(1, abs=0.02)


def test_an_inferred_numeric_column_accepts_numbers_it_has_not_seen(mixed):
    odd = pd.DataFrame({"positive": [-3.0, 0.0, 1e12], "amount": [-1.0, 1e9, 0.0]})
    with pytest.warns(ib.IcebreakerWarning, match="far beyond"):
        assert np.isfinite(mixed.posterior.impute(odd)["real"]).all()
    assert np.isfinite(mixed.posterior.log_prob(odd * NAN, odd)[list(odd)]).all(axis=None)


def test_mistakes_are_named(mixed):
    posterior, table = mixed.posterior, mixed.table.head(2)
    for call, message in [
        (lambda: posterior.impute(table.assign(site="west")), "row 'p0', column 'site'"),
        (lambda: posterior.impute(table.assign(extra=1.0)), "'extra'"),
        (lambda: posterior.impute(table.assign(count=0.5)), "column 'count'"),
        (lambda: posterior.probabilities(table, "real"), "no levels"),
        (lambda: posterior.quantile(table, 5), "between 0 and 1"),
        (lambda: posterior.sample(table, 0), "num_samples"),
        (lambda: posterior.log_prob(table, mixed.whole.tail(2)), "row ids"),
    ]:
        with pytest.raises(ib.IcebreakerError, match=message):
            call()
