"""From raw logs to typed rows. Only here are there raw files, and guesses about them."""
