"""Store or compute weights in fewer bits, for `optimize`."""
