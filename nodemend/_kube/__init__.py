"""The Kubernetes adapter. The official client supplies the connection pool, the PodSpec models and the gcp login."""
