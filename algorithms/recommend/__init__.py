"""Recommenders: which items to show a user, learned from who did what."""
