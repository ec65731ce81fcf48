"""The front end for correlation matrices with a graph's zeros."""
