"""Policies: which action to take, learned from the rewards of earlier ones."""
