"""The conversion commands: each reads, computes and writes."""
