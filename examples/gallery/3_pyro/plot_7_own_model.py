"""
Your own model
==============

Subclass :class:`~pyro_icebreaker.Belgam` to change the Pyro model. This one has one more site, a
relevance for each dimension of ``z``, so that the data can switch off those it does not need.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist

import pyro_icebreaker as ib

rng = np.random.default_rng(0)
truth = pd.DataFrame(rng.normal(size=(90, 2)) @ rng.normal(size=(2, 10)))  # two factors
truth += 0.3 * rng.normal(size=truth.shape)
table = truth.mask(rng.random(truth.shape) < 0.3)

# %%
# The kernel moves the new site with all the others, and keeps it within its support.


class Relevance(ib.Belgam):
    def sample_globals(self):
        prior = dist.LogNormal(-1.0, 1.0).expand([self.latent_dim]).to_event(1)
        return super().sample_globals() | {"relevance": pyro.sample("relevance", prior)}

    def decode(self, sites, z, slots=None):
        # sites["relevance"] is [chain, latent], and z is [chain, row, particle, latent].
        return super().decode(sites, z * sites["relevance"][:, None, None], slots)


posterior = ib.fit(table, model=Relevance, config=ib.Config(latent_dim=6))
errors = (posterior.impute(table) - truth).to_numpy()[table.isna()]
print(f"RMSE {np.sqrt(np.mean(errors**2)):.2f}, where the noise alone is 0.30")
print("Worth buying, in nats:", ib.cell_scores(posterior, table).stack().nlargest(3), sep="\n")

# %%
# The dimensions can swap places, so sort them within each draw.

draws = np.concatenate(posterior.draws("relevance"))  # [chain, draw, latent], chains joined
figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
axes.boxplot(np.sort(draws)[:, ::-1])
axes.set(xlabel="dimension of z, by rank", ylabel="relevance", title="The table has two factors")
plt.show()
