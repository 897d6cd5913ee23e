"""The steps that make the shop's tables. A released one never changes: add another after it."""
