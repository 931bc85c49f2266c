"""The SGHMC kernel, the objectives, the alternating loop and the posterior."""
