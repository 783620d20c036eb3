"""Which features the rules acted through."""
