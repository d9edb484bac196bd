"""Naive Bayes as a probabilistic program."""
