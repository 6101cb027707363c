"""The order of an epoch, its shards, positions within it, and their saved form."""
