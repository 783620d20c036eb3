"""The Gradient solver."""
