"""What runs a pass: the registers, the tree check, and the fetching and decoding of the program."""
