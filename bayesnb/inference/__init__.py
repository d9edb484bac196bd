"""From statistics to a `Fit`, and what follows from one. Arrays only, no pandas."""
