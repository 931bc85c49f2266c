"""Agreement with statsmodels."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from statsmodels.discrete.conditional_models import ConditionalLogit

import pyro_icebreaker as ib


@pytest.mark.parametrize(
    ("formula", "family", "model"),
    [
        ("level ~ x * z + C(site)", "linear", smf.ols),
        ("x ~ 1", "linear", smf.ols),
        ("ill ~ x + I(z ** 2) + site", "logistic", smf.logit),
        ("visits ~ x + z", "poisson", smf.poisson),
    ],
)
@pytest.mark.parametrize("grouped", [False, True])
def test_with_no_gaps_it_is_statsmodels(cohort, formula, family, model, grouped):
    table = cohort().assign(clinic=np.arange(600) % 37)
    robust = {"cov_type": "HC0"}
    if grouped:
        robust = {"cov_type": "cluster", "cov_kwds": {"groups": table["clinic"]}}
    theirs = model(formula, table).fit(disp=False, **robust)
    schema = {"clinic": "group" if grouped else "ignore"}
    ours = ib.estimate(table, formula, family, schema=schema).summary().loc[theirs.params.index]
    np.testing.assert_allclose(ours["estimate"], theirs.params, rtol=1e-6)
    np.testing.assert_allclose(ours["se"], theirs.bse, rtol=1e-6)


def test_an_offset_gives_statsmodels_rates(cohort):
    table = cohort()
    theirs = smf.poisson("visits ~ x", table, exposure=table["time"]).fit(disp=0, cov_type="HC0")
    ours = ib.estimate(table, "visits ~ x + offset(log(time))", "poisson").summary()
    np.testing.assert_allclose(ours[["estimate", "se"]].T, [theirs.params, theirs.bse], rtol=1e-6)


def test_a_cox_model_is_statsmodels(cohort):
    table = cohort()

    def both():
        model = smf.phreg("time ~ x + z", table, status=table["died"], ties="efron")
        ours = ib.estimate(table, "Surv(time, died) ~ x + z", "cox").summary()
        return ours, model.fit(groups=np.arange(len(table)))

    ours, theirs = both()
    np.testing.assert_allclose(ours["estimate"], theirs.params, rtol=1e-6)
    table["time"] += np.linspace(0, 0.01, len(table))  # without ties
    ours, theirs = both()
    np.testing.assert_allclose(ours["estimate"], theirs.params, rtol=1e-6)
    np.testing.assert_allclose(ours["se"], theirs.bse, rtol=1e-6)


def test_a_table_of_sampled_rows_alone_is_weighted(cohort):
    table = cohort().assign(chance=lambda t: np.where(t["level"] > 0, 0.8, 0.2))
    theirs = smf.wls("level ~ x", table, weights=1 / table["chance"]).fit(cov_type="HC0")
    ours = ib.estimate(table, "level ~ x", probabilities="chance").summary()
    np.testing.assert_allclose(ours[["estimate", "se"]].T, [theirs.params, theirs.bse], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:Dropped")
def test_matched_sets_are_statsmodels_conditional_logit(cohort):
    table = cohort().assign(set=np.arange(600) // 5)
    model = ConditionalLogit(table["ill"], table[["x", "z"]], groups=table["set"])
    theirs = model.fit(method="newton")
    ours = ib.estimate(table, "ill ~ x + z + strata(set)", "logistic").summary()
    np.testing.assert_allclose(ours[["estimate", "se"]].T, [theirs.params, theirs.bse], rtol=1e-4)


def test_strata_and_delayed_entry_are_statsmodels(cohort):
    table = cohort().assign(entry=lambda t: t["time"] * np.arange(600) / 1000 + 0.001)
    more = {"status": table["died"], "entry": table["entry"], "strata": table["site"]}
    theirs = smf.phreg("time ~ x + z", table, ties="efron", **more).fit()
    ours = ib.estimate(table, "Surv(entry, time, died) ~ x + z + strata(site)", "cox").summary()
    np.testing.assert_allclose(ours["estimate"], theirs.params, rtol=1e-6)
