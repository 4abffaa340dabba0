"""How fast and how large a core is, by formula, and the passes that it is judged on."""
