"""The front end of the extreme value mixture."""
