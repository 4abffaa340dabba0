"""The slow half of compiling: from floats to trits. It knows nothing of any core."""
