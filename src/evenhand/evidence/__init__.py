"""The statistics of an audit: totals, intervals and verdicts."""
