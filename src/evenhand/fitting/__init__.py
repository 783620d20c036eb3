"""The one workflow of a fit, and the backend for rows in memory."""
