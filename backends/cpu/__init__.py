"""The CPU back end, on llvmlite."""
