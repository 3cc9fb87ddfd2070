"""The policy task, which chooses the action to take in a given state."""
