"""The words and the value syntax that settings, records and the command line share."""
