"""`adspark diff` for spark-submit, with the same arguments."""

from adspark.cli import main

main("diff")
