"""Feedback: how rows enter a name's log, and what each version does with them."""
