"""Finds a known text in another, also in disguise. Modules use `superred.kit.matching`."""
