"""Replays real faults through the engine's decisions, in virtual time. docs/explanation/year.md has the results."""
