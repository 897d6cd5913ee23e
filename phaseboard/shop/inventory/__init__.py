"""The inventory agent, with the catalog and its stock."""
