"""Model archives."""
