"""What is predicted: how scores become outcomes, and costs become a loss."""
