"""A real study: orders and results in a ledger that loses nothing."""
