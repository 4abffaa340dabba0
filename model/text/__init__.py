"""From a user's text and messages to token ids, and back."""
