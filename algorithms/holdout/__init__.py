"""Keeping the rows that measure a model apart from those that it was fitted on."""
