"""Pretend purchases from a known table."""
