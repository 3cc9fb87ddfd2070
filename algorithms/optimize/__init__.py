"""Optimisers, written once over an objective that gives a cost and its gradient."""
