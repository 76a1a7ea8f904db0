"""Rolls: planned work, which is batches and the runs of `planned` rules, in an order that interrupts each gang once."""
