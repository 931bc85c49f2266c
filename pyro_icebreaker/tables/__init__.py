"""Files and DataFrames in and out, column types and prices."""
