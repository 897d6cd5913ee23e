"""Files of orders and products, from the command line or uploaded."""
