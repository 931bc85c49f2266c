"""What a paper takes from an estimate: tables, tests, plots and the methods paragraph."""
