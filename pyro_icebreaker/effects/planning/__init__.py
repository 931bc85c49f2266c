"""Which rows to draw, and what precision that will give."""
