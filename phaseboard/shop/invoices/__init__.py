"""What is owed on invoices, and the money that comes for them."""
