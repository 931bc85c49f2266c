"""
From a plan to the paper
========================

A cohort of 3,000 has been followed for up to ten years, and its serum is in the freezer. We can pay
for 400 assays of a marker, a fifth of which will be under the detection limit. The cohort is
generated, with a hazard ratio of 1.8 per standard deviation of the marker's logarithm. See
:doc:`/effects`.
"""

import tempfile
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pyro_icebreaker as ib

rng = np.random.default_rng(0)
age, own, blur = rng.normal(size=(3, 3000))
log_marker = 0.3 * age + 0.95 * own
death = rng.exponential(70 / np.exp(np.log(1.8) * log_marker + 0.5 * age))
end = rng.uniform(5, 10, 3000)
cohort = pd.DataFrame(
    {
        "years": np.minimum(death, end).round(2),
        "status": np.where(death <= end, "dead", "alive"),
        "age": (60 + 8 * age).round(),
        "sex": rng.choice(["female", "male"], 3000),
        "screen": (5 + log_marker + blur).round(1),
        "marker": np.nan,
    }
)
lab = pd.Series([f"{x:.2f}" if x >= 0.45 else "<0.45" for x in np.exp(log_marker)])

# %%
# The plan fixes the formula and the method before any result is seen.

adjusted = "Surv(years, status) ~ {} + age + sex"
goal = ib.Effect(adjusted.format("scale(log(marker))"), "cox", method="design")
plan = ib.plan(cohort, goal, budgets=[200, 400], ratio=1.5, sd=1, correlations={"screen": 0.7})
print(plan[["assays", "error", "power", "random_power"]].round(2))

# %%
# The lab gets each round in random order, with no hint of who has died.

folder = tempfile.TemporaryDirectory()
config = ib.Config(effort=0.2)  # Leave this out for real work.
study = ib.Study.create(Path(folder.name) / "cohort.study", cohort, goal=goal, config=config)
for _ in range(2):
    sheet = study.lab_sheet(study.ask(spend=200))
    study.tell(sheet.assign(value=lab[sheet["row"]].to_numpy()))

# %%
# Table 1 shows the cohort beside the weighted sample, which alone has the marker.

print(study.describe(by="status", columns=["age", "sex", "marker"]).to_string())

# %%
# The main result, who is in it, and whether its ratios hold over time:

result = study.estimate()
print(result.table().round(2), result.flow(), result.proportional_hazards().round(2), sep="\n\n")

# %%
# The quartiles are the cohort's, although the sample holds many more deaths.

by_quartile = study.estimate(adjusted.format("qcut(marker, 4)"), "cox")
print(by_quartile.levels("marker").round(2).to_string())
print(f"p for trend: {by_quartile.test('marker', 'trend')['p']:.1g}")

# %%
# A spline shows the shape, against the cohort's median.

spline = study.estimate(adjusted.format("ns(log(marker), 3)"), "cox")
print(f"p for a departure from a straight line: {spline.test('marker', 'nonlinear')['p']:.2f}")
spline.plot_curve("marker", plt.figure(figsize=(6, 3.6)))
plt.show()

# %%
# The paragraph says what ran.

print(textwrap.fill(result.methods, 100))
folder.cleanup()
