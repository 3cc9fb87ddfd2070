"""The prediction service: which model answers for a reference, and on what thread and budget."""
