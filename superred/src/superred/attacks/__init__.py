"""What optimizers are built from. Modules use `superred.kit.strategy`."""
