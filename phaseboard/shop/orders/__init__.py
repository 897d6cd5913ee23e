"""What an order is, its workflow, and taking it in, showing it and putting it right."""
