"""From candidates to a policy, and to estimates of its click rate."""
