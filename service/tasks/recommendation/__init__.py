"""Recommendation: events of users and items in, ranked items out."""
