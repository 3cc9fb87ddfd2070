"""Sequences: observations in, the hidden states behind them out."""
