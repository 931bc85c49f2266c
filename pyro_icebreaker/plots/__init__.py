"""Matplotlib figures from plain tables of results."""
