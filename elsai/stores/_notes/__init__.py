"""Notes, as a store's records. `records.py` has the layout."""
