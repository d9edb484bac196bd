"""The ways to get the parameters: point, exact, NUTS, SVI and calibration. Arrays only, no pandas."""
