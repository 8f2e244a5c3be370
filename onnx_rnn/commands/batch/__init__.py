"""`batch`: convert many models, each in a process of its own, and keep account of what is done."""
