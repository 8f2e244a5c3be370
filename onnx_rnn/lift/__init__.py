"""Find recurrences, and put a stand-in in the graph for each."""
