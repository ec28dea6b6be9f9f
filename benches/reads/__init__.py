"""Times fresh and stale reads of a mirror whose source is far away."""
