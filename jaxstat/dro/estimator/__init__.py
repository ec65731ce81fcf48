"""The front end of Conditional Group DRO."""
