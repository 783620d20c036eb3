"""A champion against its challengers, on the same rows."""
