"""The calibrated method: a pool of conjugate views, weighted by their exact leave-one-out scores."""

from bayesnb.inference.calibration.recipe import calibrate

__all__ = ["calibrate"]
