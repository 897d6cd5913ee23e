"""The fulfillment agent, with picking, holds and shipments."""
