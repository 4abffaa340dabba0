"""The units that carry a state from pass to pass: the convolution, and the recurrence."""
