"""Results such as "<0.5", as the intervals that they are."""
