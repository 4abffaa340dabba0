"""Speed by simulation."""
