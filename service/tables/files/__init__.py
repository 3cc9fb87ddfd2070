"""Turns a file of any format into named columns of cells as they were written."""
