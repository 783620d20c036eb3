"""The objects that users get back: audits, results and frontiers."""
