"""What to do, given what was observed. Nothing here does I/O or reads a clock, so tables can test it."""
