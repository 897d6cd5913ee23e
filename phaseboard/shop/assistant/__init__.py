"""The shop's two uses of a model: drafting an order from text, and answering about an order."""
