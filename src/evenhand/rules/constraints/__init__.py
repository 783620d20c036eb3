"""Rules bound to rows. Decisions give their violations, and their multipliers give each row's cost."""
