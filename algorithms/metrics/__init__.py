"""How good a model's answers are. A figure that the rows leave undefined is `None`."""
