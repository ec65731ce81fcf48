"""The front end of semi-supervised inference."""
