"""The figures' pictures."""
