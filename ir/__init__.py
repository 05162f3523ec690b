"""The tensor dialect, its symbolic integers, a builder and a NumPy evaluator."""
