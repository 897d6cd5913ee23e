"""The payment agent, with the payments ledger and the providers."""
