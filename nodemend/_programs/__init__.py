"""Installing and running other programs, for `up` and the sandbox."""
