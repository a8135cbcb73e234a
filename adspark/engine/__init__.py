"""Spark's mechanics: the session, files, outputs, and blocks on the executors."""
