"""What the robust estimators are measured against, and the call that compares them."""
