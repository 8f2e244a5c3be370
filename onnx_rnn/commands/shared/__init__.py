"""Steps that several commands have in common."""
