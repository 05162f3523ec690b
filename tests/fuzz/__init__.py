"""Property-based fuzzing of the whole compiler. README.md says how to run and extend it."""
