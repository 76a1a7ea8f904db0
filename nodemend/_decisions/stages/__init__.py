"""What each stage concludes from one look at the cluster. `table.py` lists the stages."""
