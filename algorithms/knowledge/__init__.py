"""Knowledge graphs: matching facts of the form (head, relation, tail), and predicting others."""
