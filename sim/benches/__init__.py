"""cocotb benches, one module a unit. `tercet cosim` runs them."""
