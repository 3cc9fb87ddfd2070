"""Solvers, written once for any objective that gives a cost and its gradient."""
