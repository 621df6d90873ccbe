"""Attacks that are composed from tactics. Modules use `superred.kit.tactics`."""
