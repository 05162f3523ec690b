"""Target-independent transformations of the tensor dialect, one pass a file."""
