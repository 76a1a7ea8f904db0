"""The Kubernetes adapter. The official client supplies configuration, credentials and the connection pool."""
