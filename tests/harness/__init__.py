"""What the tests stand on: the sandbox, real engine processes, and the API server's audit log."""
