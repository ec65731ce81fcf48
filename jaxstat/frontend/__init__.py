"""The NumPy side that every family shares: inputs, the call into JAX, results and plots."""
