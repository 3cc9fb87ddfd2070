"""Trains models: it chooses a candidate, fits and measures it, and decides on its promotion."""
