"""The sequence task, which finds the hidden states behind a series of observations."""
