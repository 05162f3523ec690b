"""Scripts that make the files which ship with fuseline."""
