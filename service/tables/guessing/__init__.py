"""Finds the rule by which each column's cells are read."""
