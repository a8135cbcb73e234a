"""The only place with RDDs and broadcasts."""
