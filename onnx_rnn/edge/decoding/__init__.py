"""Split a teacher-forced model into an encoder and one step of its decoder, and verify the two."""
