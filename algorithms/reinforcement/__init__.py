"""Policies, which learn from the rewards of past actions which action to take."""
