"""Tools and reasoning: into a prompt, into a grammar, and out of an answer."""
