"""The Celery app, one task for each stage, and the timeout task. Not part of the public API."""
