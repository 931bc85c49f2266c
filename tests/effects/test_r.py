"""Agreement with R's survival and survey, where they are installed."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import pyro_icebreaker as ib
from pyro_icebreaker.cli import main
from pyro_icebreaker.files.write import write_table

MANUAL = (Path(__file__).parents[2] / "docs" / "effects-in-r.md").read_text(encoding="utf-8")
RECIPE = re.search(r"```text\n(.*?)```", MANUAL, re.DOTALL)[1]
WEIGHTED = "design <- svydesign(~1, probs = ~p, data = d)"


@pytest.fixture
def table(cohort):
    table, rng = cohort(900), np.random.default_rng(1)
    table["entry"] = (0.5 * table["time"] * rng.random(900)).round(2)
    table["clinic"], table["sex"] = np.arange(900) % 150, rng.choice(["f", "m"], 900)
    table["marker"] = np.exp(table["x"]).round(3)
    return table.assign(p=np.where(table["ill"] + table["died"], 0.6, 0.25))


def figures(result):
    return result.summary()[["estimate", "se"]].to_numpy()


@pytest.mark.parametrize("left", ["Surv(time, died)", "Surv(entry, time, died)"])
@pytest.mark.parametrize("strata", ["", " + strata(site)", " + strata(site, sex)"])
def test_a_cox_model_and_its_check_are_survivals(table, r, left, strata):
    formula = f"{left} ~ x + ns(z, 2){strata}"
    fit, check = r(
        f"""fit <- coxph({formula}, d, robust = TRUE, id = seq_len(nrow(d)))
        list(cbind(coef(fit), SE(fit)), cox.zph(coxph({formula}, d))$table)""",
        table,
    )
    ours = ib.estimate(table, formula, "cox")
    np.testing.assert_allclose(figures(ours), fit, rtol=1e-5)
    np.testing.assert_allclose(ours.proportional_hazards(), check, rtol=1e-4)


def test_a_weighted_cox_model_and_its_check_are_surveys(table, r):
    fit, statistic = r(
        f"""{WEIGHTED}
        fit <- svycoxph(Surv(entry, time, died) ~ x + strata(site), design)
        # The score of x g(t), from follow-up that is cut at each time.
        curve <- survfit(Surv(entry, time, died) ~ 1, d, weights = 1 / p)
        d$id <- seq_len(nrow(d))
        long <- survSplit(Surv(entry, time, died) ~ ., d, cut = unique(d$time))
        long$g <- 1 - c(1, curve$surv)[findInterval(long$time, curve$time, left.open = TRUE) + 1]
        wider <- coxph(Surv(entry, time, died) ~ x + I(x * g) + strata(site), long, weights = 1 / p,
                       init = c(coef(fit), 0), iter.max = 0, robust = FALSE)
        steps <- residuals(wider, "dfbeta", collapse = long$id, weighted = TRUE)[, 2]
        list(c(coef(fit), SE(fit)), sum(steps)^2 / sum(steps^2))""",
        table,
    )
    ours = ib.estimate(table, "Surv(entry, time, died) ~ x + strata(site)", "cox", "p")
    np.testing.assert_allclose(figures(ours)[0], fit, rtol=1e-3)
    assert ours.proportional_hazards()["statistic"]["x"] == pytest.approx(statistic, rel=1e-4)


@pytest.mark.parametrize("size", [2, 6, 150])
def test_strata_in_a_logistic_model_give_clogits_exact_likelihood(table, r, size):
    table["set"] = np.arange(900) // size
    fit = r("fit <- clogit(ill ~ x + z + strata(set), d); cbind(coef(fit), SE(fit))", table)
    ours = ib.estimate(table, "ill ~ x + z + strata(set)", "logistic")
    np.testing.assert_allclose(figures(ours), fit, rtol=1e-5)


def test_an_outcome_under_its_limit_gives_survregs_censored_normal(table, r):
    fit = r(
        """fit <- survreg(Surv(log(pmax(marker, 1.1)), marker >= 1.1, type = "left") ~ proxy + sex,
                          d, weights = 1 / p, dist = "gaussian")
        cbind(coef(fit), sqrt(colSums((residuals(fit, "dfbeta") / d$p)^2))[1:3])""",
        table,
    )
    table["marker"] = table["marker"].astype(object).where(table["marker"] >= 1.1, "<1.1")
    ours = ib.estimate(table, "log(marker) ~ proxy + sex", probabilities="p")
    np.testing.assert_allclose(figures(ours), fit, atol=2e-5)


def test_scales_quartiles_and_splines_are_rs(table, r):
    fit, curve = r(
        """d$group <- cut(d$marker, quantile(d$marker), include.lowest = TRUE)
        fit <- glm(ill ~ scale(log(time)) + group + ns(z, 3), binomial, d)
        at <- d[rep(1, 4), ]
        at$z <- c(0.2, -5, -1, 2)
        list(coef(fit), (predict(fit, at) - predict(fit, at)[1])[-1])""",
        table,
    )
    ours = ib.estimate(table, "ill ~ scale(log(time)) + qcut(marker, 4) + ns(z, 3)", "logistic")
    np.testing.assert_allclose(ours.summary()["estimate"], fit, rtol=1e-5)
    np.testing.assert_allclose(ours.curve("z", [-5, -1, 2], 0.2)["estimate"], curve, rtol=1e-5)


def test_contrasts_subgroups_and_tests_are_surveys(table, r):
    contrast, in_men, joint, interaction, trend = r(
        f"""d$group <- cut(d$z, c(-Inf, -0.5, 0.5, Inf))
        {WEIGHTED}
        fit <- svyglm(ill ~ x * sex + group, design, family = quasibinomial)
        sum <- svycontrast(fit, c(x = 1, `x:sexm` = 1))
        other <- svyglm(ill ~ x * I(sex == "f") + group, design, family = quasibinomial)
        wald <- function(terms) with(regTermTest(fit, terms, df = Inf), c(chisq, df))
        at <- grep("group", names(coef(fit)))
        weights <- solve(vcov(fit)[at, at], 1:2)
        slope <- svycontrast(fit, setNames(weights, names(coef(fit))[at]))
        list(c(coef(sum), SE(sum)), coef(other)["x"], wald(~ x + x:sex), wald(~ x:sex),
             (coef(slope) / SE(slope))^2)""",
        table,
    )
    table["group"] = pd.cut(table["z"], [-np.inf, -0.5, 0.5, np.inf], labels=["a", "b", "c"])
    ours = ib.estimate(table, "ill ~ x * sex + group", "logistic", "p")
    np.testing.assert_allclose(ours.contrast({"x": 1, "x:sex[T.m]": 1})[:2], contrast, rtol=2e-3)
    subgroups = ours.subgroups("x", by="sex")
    assert np.log(subgroups.loc["m", "odds ratio"]) == pytest.approx(in_men, rel=1e-5)
    np.testing.assert_allclose(ours.test("x")[:2], joint, rtol=2e-3)
    np.testing.assert_allclose(ours.test("x:sex")[:2], interaction, rtol=2e-3)
    assert subgroups["p for interaction"].tolist() == pytest.approx([ours.test("x:sex")["p"]] * 2)
    assert ours.test("group", "trend")["statistic"] == pytest.approx(trend, rel=2e-3)


def test_table_one_and_accuracy_are_surveys(table, r, imputing):
    drawn = np.random.default_rng(2).random(900) < table["p"]
    table = table.assign(x=1.0 * (table["x"] > 0.5), label=1 * (table["proxy"] > 0.5))
    sample = table[["x", "label", "proxy", "marker", "ill"]].copy()
    sample.loc[~drawn, ["x", "marker"]] = np.nan
    ours = ib.estimate(sample, "x ~ 1", probabilities=table["p"])
    means, sd, shares = r(
        f"""counts <- xtabs(~label, d)
        d <- d[!is.na(d$x), ]
        {WEIGHTED}
        raked <- postStratify(svydesign(~1, weights = ~w, data = d), ~label, counts)
        among <- function(hit, rows) coef(svymean(hit, raked[rows, ]))[2]
        list(coef(svyby(~marker, ~ill, design, svymean)), sqrt(coef(svyvar(~marker, design))),
             c(among(~I(label == 1), d$x == 1), among(~I(label == 0), d$x == 0),
               among(~I(x == 1), d$label == 1), among(~I(x == 0), d$label == 0)))""",
        sample.assign(p=table["p"], w=ours.weights["raked_weight"]),
    )
    marker = ours.describe("ill", numbers=True).xs("weighted sample", axis=1, level=1).loc["marker"]
    np.testing.assert_allclose(marker.loc["mean", ["ill = 0", "ill = 1"]], means, rtol=1e-8)
    assert marker.loc["sd", "all"] == pytest.approx(sd)
    np.testing.assert_allclose(ours.accuracy("label")["estimate"], shares, rtol=1e-8)


def test_a_weighted_prevalence_has_surveys_beta_interval(table, r):
    table["rare"] = 1 * (table["x"] > 1.8)
    ends = r(f'{WEIGHTED}; c(confint(svyciprop(~rare, design, method = "beta")))', table)
    ours = ib.estimate(table, "rare ~ 1", "logistic", "p").table()
    # Ours are a little wider, for Satterthwaite's degrees of freedom.
    assert (
        0.97 * ends[0]
        < ours["low"].item()
        < ends[0]
        < ends[1]
        < ours["high"].item()
        < 1.03 * ends[1]
    )


CASES = {
    "a text outcome": ("word ~ x + site", "logistic", {}),
    "counts": ("visits ~ x + offset(log(time))", "poisson", {}),
    "groups": ("level ~ x + z", "linear", {"schema": {"clinic": "group"}}),
    "Cox": ("Surv(entry, time, died) ~ scale(x) + z + strata(site)", "cox", {}),
    "a limit in a covariate": ("Surv(time, died) ~ log(limited) + z", "cox", {}),
    "a limit in the outcome": ("log(limited) ~ z + proxy", "linear", {}),
    "gaps in a cheap covariate": ("ill ~ qcut(x, 3) + patchy", "logistic", {}),
    "a rare outcome": ("rare ~ x + z", "logistic", {}),
    "large strata": ("ill ~ x + strata(site)", "logistic", {}),
    "matched pairs": ("first ~ x + z + strata(pair)", "logistic", {}),
    "no raking": ("x ~ 1", "linear", {}),
    "no sampling": ("word ~ x + z", "logistic", {"method": "complete"}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_manuals_recipe_repeats_an_export(table, r, tmp_path, case):
    (formula, family, options), rng = CASES[case], np.random.default_rng(3)
    table["word"], table["pair"] = np.where(table["ill"], "case", "control"), np.arange(900) // 2
    table["limited"] = table["marker"].astype(object).where(table["marker"] >= 0.8, "<0.8")
    table["patchy"] = table["z"].where(rng.random(900) > 0.2)
    table["rare"] = 1 * (rng.random(900) < expit(-4.5 + 2.5 * table["x"]))
    table["first"] = 1 * (table["level"] == table.groupby("pair")["level"].transform("max"))
    chances = {"a rare outcome": np.where(table["rare"], 1, 0.15), "matched pairs": 0.4}
    chances = chances.get(case, table["p"])
    luck = rng.random(900)[table["pair"] if case == "matched pairs" else table.index]
    table.loc[luck > chances, ["x", "limited"]] = np.nan
    names = [*re.findall(r"\w+", formula), *options.get("schema", ())]
    table = table[table.columns.intersection(names + ["proxy"] * (case != "no raking"))]
    quick = ib.Config(num_steps=20, num_chains=2, num_draws=8)
    ours = ib.estimate(table, formula, family, chances, config=quick, **options)
    assert ("stabilised" in ours.methods) == (case == "a rare outcome")
    write_table(table.join(ours.export()), tmp_path / "weights.csv")
    theirs = r(f"{RECIPE}\nas.matrix(result)").reshape(-1, 2)[: len(figures(ours))]
    np.testing.assert_allclose(figures(ours)[:, 0], theirs[:, 0], rtol=1e-5)
    # Ours allow for each row's leverage, which a rare outcome makes large. With groups, both
    # are unbiased, but ours takes each group's sum as it fell.
    apart = {"a rare outcome": 0.12, "groups": 0.15, "matched pairs": 0.15}.get(case, 0.06)
    np.testing.assert_allclose(figures(ours)[:, 1], theirs[:, 1], rtol=apart)


def test_both_recipes_repeat_a_study_whose_names_are_awkward(table, r, tmp_path, imputing):
    known = table[["ill", "z", "proxy"]].assign(x=np.nan, **{"größe #2": table["level"]})
    goal = ib.Effect("ill ~ x + z", "logistic")
    study = ib.Study.create(tmp_path / "a.study", known, goal=goal)
    orders = study.ask(250)
    study.tell(orders.assign(value=table["x"][orders["row"]].to_numpy()))
    main(["export", str(study.path), "--what", "weights", "-o", str(tmp_path / "weights.csv")])
    short = re.findall(r"```text\n(.*?)```", MANUAL, re.DOTALL)[1]
    short = short.replace("relapse ~ marker + age", goal.formula)
    estimates = study.estimate().summary()["estimate"]
    np.testing.assert_allclose(r(f"{RECIPE}\nresult$estimate"), estimates, rtol=1e-5)
    np.testing.assert_allclose(r(f"{short}\ncoef(fit)"), estimates, rtol=1e-5)
