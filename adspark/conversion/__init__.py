"""The conversion jobs: read, transform, fit, write."""
