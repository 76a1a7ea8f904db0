"""The Python API. It talks to Redis or to the HTTP API, and loads neither Celery nor the Kubernetes client to do so."""

from nodemend._client.batch import Batch
from nodemend._client.client import Client
from nodemend._client.results import Engine, Fault, HeardEvent, Run, TimelineEntry

__all__ = ["Batch", "Client", "Engine", "Fault", "HeardEvent", "Run", "TimelineEntry"]
