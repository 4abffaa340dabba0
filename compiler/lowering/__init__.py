"""The quick half of compiling: an image's layout and program for one core, and their price."""
