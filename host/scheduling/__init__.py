"""Sharing a device's passes among sequences."""
