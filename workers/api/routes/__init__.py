"""The routes under /api/v1. Each takes its rule from `rules.py`, and reaches the engine only through that."""
