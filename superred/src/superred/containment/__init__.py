"""A place where the actions of a program can really run, and are recorded."""
