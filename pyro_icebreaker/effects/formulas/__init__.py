"""A formula as data, and its way from cells to a design matrix."""
