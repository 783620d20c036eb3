"""What each command does, from a rule file and a table."""
