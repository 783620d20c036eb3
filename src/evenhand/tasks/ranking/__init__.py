"""The ranking task: its split into queries, and its objective."""
