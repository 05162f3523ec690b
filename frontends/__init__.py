"""Readers that turn model files into the tensor dialect."""
