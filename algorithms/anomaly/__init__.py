"""Detectors that learn what is normal, and score how far a row is from it."""
