"""The processes, and the commands that reach the cluster themselves. Not part of the public API."""
