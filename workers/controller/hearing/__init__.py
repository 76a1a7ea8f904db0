"""What the leader hears from the cluster and from Redis, and the view that it keeps of it."""
