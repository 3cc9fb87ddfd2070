"""Inference: a row with gaps in, the likeliest whole row out."""
