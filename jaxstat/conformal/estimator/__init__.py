"""The front end of conformal prediction."""
