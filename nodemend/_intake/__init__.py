"""Health events as publishers send them, checked and brought into one form."""
