"""The tests. Their folders mirror the package, and what they share is in `helpers`."""
