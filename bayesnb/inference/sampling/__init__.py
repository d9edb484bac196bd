"""Parameters with no closed form: by NUTS, by SVI, or as a mode."""
