"""The long-running processes: controller, Celery worker, Flower, and `up`. Not part of the public API."""
