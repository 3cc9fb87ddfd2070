"""Recommenders, which learn from users' interactions with items which items to show them."""
