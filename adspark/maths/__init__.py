"""NumPy, SciPy and numba. No Spark, no files."""
