"""The front end of the GARMA family."""
