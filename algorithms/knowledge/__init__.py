"""Facts of the form (head, relation, tail): matching them, and predicting missing ones."""
