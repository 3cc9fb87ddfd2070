"""Schemas and dependencies that several routes share."""
