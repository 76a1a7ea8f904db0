"""How health events and node conditions become faults, and faults become runs."""
