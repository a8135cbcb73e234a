"""Making a model current, and taking it back."""
