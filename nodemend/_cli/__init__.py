"""The command line. Each command imports what it alone needs as it runs, so that the quick ones stay quick."""
