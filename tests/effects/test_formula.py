import formulaic
import numpy as np
import pandas as pd
import pytest

import pyro_icebreaker as ib
from pyro_icebreaker.effects.formulas.formula import Formula


@pytest.mark.parametrize(
    "right",
    [
        "x + C(site) + I(z ** 2)",
        "x * site",
        "log(time) + x:z",
        "0 + site + x",
        "(x + z + proxy) ** 2",
        "I(z > 0) + C(site, contr.treatment('west'))",
    ],
)
def test_terms_are_named_as_formulaic_names_them(cohort, right):
    table = cohort()
    names = list(formulaic.model_matrix(right, table).columns)
    assert list(ib.estimate(table, f"level ~ {right}").summary().index) == names


@pytest.mark.parametrize(
    "formula",
    [
        "level ~ open('MARK', 'w')",
        "level ~ I(open('MARK', 'w').write('x'))",
        "level ~ {open('MARK', 'w')}",
        "level ~ C(site, open('MARK', 'w'))",
        "level ~ C(open('MARK', 'w'))",
        "open('MARK', 'w') ~ x",
        "level ~ I(x.to_csv('MARK'))",
        "level ~ I([open('MARK', 'w') for _ in x])",
        "level ~ x + offset(open('MARK', 'w'))",
    ],
)
def test_a_formula_never_runs_code(cohort, formula, tmp_path):
    formula = formula.replace("MARK", (tmp_path / "mark").as_posix())
    with pytest.raises(ib.IcebreakerError):
        ib.estimate(cohort(), formula)
    with pytest.raises(ib.IcebreakerError):
        ib.Goal.from_json({"goal": "effect", "formula": formula})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("formula", "family", "cause"),
    [
        ("x + z", "linear", "outcome ~ term"),
        ("y ~ .", "linear", "name each column"),
        ("y ~ x ^ 2", "linear", r"write I\(x \*\* 2\)"),
        ("y ~ y + x", "linear", "on both sides"),
        ("y ~ x", "cox", "Surv"),
        ("Surv(t, y) ~ x", "logistic", "must be 'cox'"),
        ("Surv(t, y) ~ 1", "cox", "no term"),
        ("y ~ x", "probit", "no family 'probit'"),
        ("y ~ (x", "linear", "cannot be read"),
        ("y ~ " + " * ".join(f"x{i}" for i in range(40)), "linear", "more than 1,000 terms"),
    ],
)
def test_a_wrong_formula_is_refused_with_its_cause(formula, family, cause):
    with pytest.raises(ib.IcebreakerError, match=cause):
        Formula(formula, family)


def test_a_term_is_found_however_it_is_spaced_or_by_its_column():
    formula = Formula("y ~ log(x) * z + I(age**2) + `body mass`")
    assert formula.named_terms(["z : log(x)", "I(age^2)"]) == ["log(x):z", "I(age ** 2)"]
    assert formula.named_terms("x") == ["log(x)", "log(x):z"]
    assert formula.named_terms(["body mass"]) == ["body mass"]
    with pytest.raises(ib.IcebreakerError, match="has no term 'sex'; its terms are"):
        formula.named_terms(["sex"])


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("I(`CD4+` - 2*`CD4-`)", lambda t: t["CD4+"] - 2 * t["CD4-"]),
        ("I((a | b) == 0)", lambda t: 1.0 * (t["a"] + t["b"] == 0)),
        ("log(`IL-6R` / `IL-6`)", lambda t: np.log(t["IL-6R"] / t["IL-6"])),
        ("log(µg + `lambda`)", lambda t: np.log(t["µg"] + t["lambda"])),
        ("exp(`a`)", lambda t: np.exp(t["a"])),
        ("I(-lambda^2 + 1e-3)", lambda t: -(t["lambda"] ** 2) + 0.001),
        ("{a + b}", lambda t: t["a"] + t["b"]),
        ("lambda", lambda t: t["lambda"]),
    ],
)
def test_what_stands_inside_a_call_is_taken_as_it_was_typed(term, value):
    rng, names = np.random.default_rng(0), ["y", "CD4+", "CD4-", "IL-6R", "IL-6", "µg", "lambda"]
    table = pd.DataFrame(rng.uniform(1, 3, (80, 7)), columns=names)
    table["a"], table["b"] = rng.integers(2, size=(2, 80))
    slope = ib.estimate(table, f"y ~ {term}").summary()["estimate"].iloc[1]
    assert slope == pytest.approx(np.polyfit(value(table), table["y"], 1)[0])


@pytest.mark.parametrize(
    "typed",
    ['I(z>-1)+C(site,contr.treatment("west"))', "I(2*(x-z)**2)+max(x,z,0)", "I(not(x>0))+x:site"],
)
def test_a_name_is_spaced_as_formulaic_spaces_it(typed):
    theirs = [str(term) for term in formulaic.Formula(typed)][1:]
    ours = list(Formula(f"y ~ {typed}").terms)[1:]
    assert ours == [name.replace("not x > 0", "not (x > 0)") for name in theirs]


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ qcut(x)", "a whole number from 2 to 20"),
        ("y ~ ns(x, 99)", "a whole number from 2 to 20"),
        ("y ~ I(scale(x) ** 2)", "must stand outermost"),
        ("y ~ x + strata(site)", "write C"),
        ("qcut(y, 3) ~ x", "as a linear model's outcome"),
        ("y ~ log(x", "not closed"),
        ("y ~ x + 2:z", "in a term"),
        ("y ~ x z", "Missing operator between `x` and `z`"),
    ],
)
def test_a_misused_function_is_refused_with_its_cause(formula, cause):
    with pytest.raises(ib.IcebreakerError, match=cause):
        Formula(formula)
