"""Studies of several models or periods: comparisons, frontiers and monitors."""
