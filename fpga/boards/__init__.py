"""One file a board, named after it, each defining `BOARD`."""
