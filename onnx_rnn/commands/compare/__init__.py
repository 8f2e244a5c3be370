"""`compare`: say whether two models compute the same, and where they first differ."""
