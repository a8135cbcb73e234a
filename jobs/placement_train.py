"""`adspark placement train` for spark-submit, with the same arguments."""

from adspark.cli import main

main("placement", "train")
