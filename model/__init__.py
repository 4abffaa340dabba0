"""What a model is: its architecture, weights and text, and its forward pass in floats."""
