"""Code generation: the emitter that all targets share, and a folder for each target."""
