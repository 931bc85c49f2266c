import formulaic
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
