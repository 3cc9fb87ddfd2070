"""Choosing features, rows to label, and how much capacity the rows can support."""
