"""The front end of M-estimation."""
