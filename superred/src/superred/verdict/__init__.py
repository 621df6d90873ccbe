"""From what happened to what it means. Nothing here sends, waits or reads a file.

`facts` are what runs and controls record. `SystemFacts` gathers those of one system. `decide` is
the one function that turns them into a verdict.
"""
