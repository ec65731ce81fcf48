"""The front end of the counterfactual networks."""
