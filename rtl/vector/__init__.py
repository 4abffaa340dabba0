"""The fused vector unit. Each lane serves one token, so no result depends on the lane count."""
