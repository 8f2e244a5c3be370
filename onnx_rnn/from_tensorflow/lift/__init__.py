"""Find the recurrent layers of a model, and put a stand-in node in the graph for each."""
