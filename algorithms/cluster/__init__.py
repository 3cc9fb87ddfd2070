"""Grouping rows that lie close together."""
