"""Models that combine many others."""
