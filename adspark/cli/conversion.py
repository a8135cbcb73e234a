"""The conversion commands."""
