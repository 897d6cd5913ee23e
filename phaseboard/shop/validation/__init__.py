"""The validation agent, which checks and prices an order."""
