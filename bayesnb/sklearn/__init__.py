"""Estimators for scikit-learn: its five naive Bayes classifiers, and one for raw tables."""

from bayesnb.sklearn.classifier import NaiveBayesClassifier
from bayesnb.sklearn.discrete import BernoulliNB, CategoricalNB, ComplementNB, MultinomialNB
from bayesnb.sklearn.gaussian import GaussianNB

__all__ = [
    "BernoulliNB",
    "CategoricalNB",
    "ComplementNB",
    "GaussianNB",
    "MultinomialNB",
    "NaiveBayesClassifier",
]
