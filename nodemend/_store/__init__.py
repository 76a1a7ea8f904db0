"""The Redis adapter. The cluster can rebuild all but timelines, and what is yet to be applied, sent or recorded."""
