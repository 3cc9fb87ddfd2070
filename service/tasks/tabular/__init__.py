"""The tasks whose input is one table of features, and what they share."""
