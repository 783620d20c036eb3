"""The evidence of decisions or scores about rules, and its verdicts."""
