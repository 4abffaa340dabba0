"""What a core takes of a chip, by formula, and what chips have."""
