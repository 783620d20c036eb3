"""Training a score: the plain loss, with each row pushed only where a rule looks."""
