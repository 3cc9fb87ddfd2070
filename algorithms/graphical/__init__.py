"""Probabilistic graphical models: hidden Markov models and Markov networks."""
