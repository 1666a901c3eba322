"""Where ranks meet: a key-value store with fences, spoken to in PMI-1."""
