"""Linear maps from rows to a few components, and back."""
