"""Rules bound to rows: sum, spread, violations and costs."""
