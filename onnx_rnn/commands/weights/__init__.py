"""`weights`: export the recurrent weights, gate by gate or in another framework's layout."""
