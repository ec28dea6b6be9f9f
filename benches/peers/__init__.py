"""The upsert race between upfuse and its peers."""
