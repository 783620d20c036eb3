"""The search for the groups that a model treats worst."""
