"""Refunds, returns and cancelled rests, each a workflow of its own."""
