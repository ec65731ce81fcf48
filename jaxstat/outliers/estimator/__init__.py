"""The front end of the outlier detector."""
