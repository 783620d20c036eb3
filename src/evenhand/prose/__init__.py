"""The sentences and text tables of audits, results and frontiers."""
