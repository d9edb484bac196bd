"""What users read from a fit: decisions, uncertainty, explanations, summaries, simulations and ArviZ."""
