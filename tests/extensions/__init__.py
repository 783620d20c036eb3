"""What a user might add to Evenhand. Each module is all that its addition takes."""
