"""Array plumbing that serves NumPy on the host and JAX under a trace alike."""
