"""Ways to form groups from the sensitive columns, one to a file."""
