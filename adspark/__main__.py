from adspark.cli import main

main()
