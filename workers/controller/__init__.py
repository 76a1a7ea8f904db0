"""The controller: it takes in requests, admits runs, and wakes them. Workers do the stages."""
