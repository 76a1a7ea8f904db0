"""The history in SQL: its tables, how the journal's entries go into them, and what is asked of them."""
