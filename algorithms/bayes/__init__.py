"""Classifiers that model each class and apply Bayes' rule."""
