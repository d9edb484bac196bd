"""The stacked method: the calibrated score and a few joint views, pooled by their leave-one-out scores."""

from bayesnb.inference.stacking.recipe import stack_on

__all__ = ["stack_on"]
