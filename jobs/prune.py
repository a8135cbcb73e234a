"""`adspark prune` for spark-submit, with the same arguments."""

from adspark.cli import main

main("prune")
