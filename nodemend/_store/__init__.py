"""The Redis adapter. Everything here can be rebuilt from the cluster, except inputs that have not reached a Node."""
