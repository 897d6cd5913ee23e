"""Changing an order that has not shipped, by replacing it with a new one."""
