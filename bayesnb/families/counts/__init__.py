"""Families of counts, waiting times and words."""
