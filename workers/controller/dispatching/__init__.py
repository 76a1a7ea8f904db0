"""What the leader has workers do, and when."""
