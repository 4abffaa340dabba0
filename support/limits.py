"""How much input Tercet takes. Each limit is far above real use; docs/limits.md lists them all."""

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# Any file that is read whole and has no limit of its own.
MAX_FILE_BYTES = 256 * MIB

# Drafters and boards of a user's own.
MAX_PYTHON_BYTES = 1 * MIB

# Configurations. The TOML parser's memory grows with the square of a line's length.
MAX_CONFIG_BYTES = 64 * KIB
MAX_CONFIG_LINE = 2_000
MIN_CLOCK_MHZ = 0.001
MAX_CLOCK_MHZ = 100_000

# Checkpoints.
MAX_LAYERS = 1024
MAX_WIDTH = 65_536
MAX_FFN = 262_144
MAX_VOCAB = 1_048_576
MAX_HEAD_SIZE = 4096
MAX_HEADS = 1024
MAX_SETTINGS_BYTES = 16 * MIB
MAX_TOKENIZER_BYTES = 64 * MIB
MAX_ADDED_TOKENS = 262_144
MAX_MERGES = 2_097_152
MAX_HEADER_BYTES = 64 * MIB
MAX_HEADER_ENTRIES = 65_536
MAX_HEADER_ITEMS = 4_194_304

# Chat templates, which run in a process of their own.
MAX_TEMPLATE_SECONDS = 2
MAX_TEMPLATE_MEMORY_BYTES = 512 * MIB
MAX_TEMPLATE_CHARACTERS = 4 * MIB
MAX_TEMPLATE_DEPTH = 1000

# Images.
MAX_DESCRIPTION_BYTES = 256 * MIB

# Prompts files.
MAX_PROMPTS_BYTES = 16 * MIB
MAX_PROMPTS = 100_000
MAX_CATEGORIES = 1_000
MAX_CATEGORY_LENGTH = 200

# Generating.
MAX_PROMPT_BYTES = 4 * MIB
MAX_STOP_STRINGS = 64
MAX_STOP_LENGTH = 1_000
MAX_BIASES = 4_096
MAX_GRAMMAR_BYTES = 1 * MIB
MAX_PROPERTIES = 1_000

# The server.
MAX_BODY_BYTES = 1 * MIB
MAX_BODY_SECONDS = 60
MAX_REQUESTS = 128
MAX_CHOICES = 128

# Texts to score or calibrate on.
MAX_WINDOWS = 10_000
MAX_SCORED_BYTES = 64 * MIB
MAX_CALIBRATION_BYTES = 4 * GIB

# The text that a draft head is trained on.
MIN_DRAFT_TOKENS = 256
DEFAULT_DRAFT_TOKENS = 786_432
MAX_DRAFT_TOKENS = 4_000_000

# Benchmarks, estimates and campaigns.
MAX_POSITIONS = 65_536
MAX_SWEEP_ROWS = 10_000
MAX_ENERGY_CONSTANT = 1_000_000
MAX_CASES = 1_000_000

# The cache, unless TERCET_CACHE_LIMIT says otherwise.
CACHE_BYTES = 30 * GIB
