"""A small core with several engines, which builds quickly."""

from tercet.spec.settings import load_config

SETTINGS = {"port_bytes": 8, "engines": 2, "channels": 4, "vector_width": 2, "memory_rate": 14.4}
FLAGS = ["--config=tiny", *(f"--set={key}={value}" for key, value in SETTINGS.items())]
WIDE = load_config("tiny", SETTINGS)
