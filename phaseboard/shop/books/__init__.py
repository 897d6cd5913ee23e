"""Exports for an accountant, and reconciliation."""
