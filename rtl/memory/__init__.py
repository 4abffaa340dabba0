"""The DMA: readers that never block the bus, their arbiter, the writer and the AXI master."""
