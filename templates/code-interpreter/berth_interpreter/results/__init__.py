"""What E2B's clients expect of a Python result, beyond what IPython gives."""
