"""The parts of `doctor` that judge what the cluster holds."""
