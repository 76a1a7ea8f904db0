"""`make bench`: the engine beside kubectl and the floor, on the sandbox."""
