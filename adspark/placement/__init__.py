"""The placement jobs: learning which ad to show, and judging the policy."""
