"""One loop (candidates × folds → scores → refit) for a plain fit, a search and a diagnosis."""
