"""Conversion rates under delayed feedback, and ad placement policies, on PySpark."""

__version__ = "0.6.3"
