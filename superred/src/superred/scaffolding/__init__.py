"""A first experiment file, from a template or a curl command, and a first module."""
