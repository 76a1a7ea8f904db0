"""`nodemend api`: the HTTP API under Kubernetes RBAC, and the keeper of the history."""
