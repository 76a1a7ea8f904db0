"""What the leader decides: each node's plan, who gets a place, and the writes to Nodes."""
