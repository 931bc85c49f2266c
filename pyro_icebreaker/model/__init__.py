"""The Pyro model, its guide, the likelihoods, and tables as tensors."""
