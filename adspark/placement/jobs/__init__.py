"""The placement commands: each reads, computes and writes."""
