"""Input validation that every entry point shares: tables, labels and weights become plain arrays."""
