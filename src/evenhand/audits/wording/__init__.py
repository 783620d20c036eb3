"""An audit in words."""
