"""Policies: a state in, the action to take out."""
