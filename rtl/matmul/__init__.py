"""The ternary table-lookup matmul engine."""
