"""Metrics to self-contained HTML."""
