"""A run's life: how it is opened, joined, moved on, steered and ended."""
