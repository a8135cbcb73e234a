"""Rules that judge the logs. Each is a pure function of counts, so it is tested without Spark."""
