"""Trying an agent out with no effects: samples, dry runs and scores."""
