"""From events to outcomes, and from outcomes to models and metrics."""
