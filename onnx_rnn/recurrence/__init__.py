"""A recurrent layer as a plain value, its weight layouts, and a float64 evaluator."""
