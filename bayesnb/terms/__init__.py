"""The terms of a score, the rows that they read, and the predictor that adds them up."""
