"""Streaming attention over an int8 KV cache in external memory, and the cache's upkeep."""
