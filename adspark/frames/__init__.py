"""DataFrame to DataFrame. No paths, no RDDs."""
