"""
Diagnostics with ArviZ
======================

Network weights are not identified, so chains are compared on what they predict.
:doc:`/diagnostics` lists everything that the export holds.
"""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import pyro_icebreaker as ib

table = load_diabetes(as_frame=True, scaled=False).frame.head(80)
table = table[["age", "bmi", "bp", "s3", "s5", "target"]]
table = table.mask(np.random.default_rng(0).random(table.shape) < 0.3)

posterior = ib.fit(table)
data = posterior.to_arviz()
print(az.summary(data, var_names=["noise_scale"])[["mean", "sd", "ess_bulk", "r_hat"]])

# %%
# ``loo`` leaves out one row at a time. With few rows and few draws, it flags some rows as too
# influential for its approximation.

print(az.loo(data))

# %%
# The plotting functions differ between ArviZ 0.23 and 1.x, so this figure uses the arrays.

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(10.5, 3.5), layout="constrained")
chains = data.posterior["prediction"].sel(column="target").isel(row=0)
left.plot(chains.transpose("draw", "chain"), linewidth=1)
left.set(xlabel="draw", ylabel="predicted target of one patient", title="The chains")

r_hat = az.rhat(data)["prediction"].to_numpy().ravel()
middle.hist(r_hat, bins=15)
middle.set(xlabel="R-hat", ylabel="predictions", title=f"Median R-hat {np.median(r_hat):.2f}")

replicates = data.posterior_predictive["bmi"].to_numpy()
lines = [right.ecdf(draw, color="C0", alpha=0.2) for draw in np.concatenate(replicates)[::3]]
observed = right.ecdf(data.observed_data["bmi"].to_numpy(), color="black")
right.legend([observed, lines[0]], ["measured", "replicated"], frameon=False)
right.set(xlabel="bmi", ylabel="distribution function", title="Predictive check", xlim=(15, 45))
plt.show()
