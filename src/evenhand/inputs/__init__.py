"""The gate that every entry point shares: users' tables, labels and weights in, plain arrays out."""
