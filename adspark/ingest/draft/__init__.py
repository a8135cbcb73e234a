"""What `init` can tell about a log from its values."""
