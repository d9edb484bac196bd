"""The calibrated and stacked methods: terms pooled by their leave-one-out scores."""
