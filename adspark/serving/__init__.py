"""What a bidder needs. Imports no Spark and needs no Java."""
