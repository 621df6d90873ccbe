"""Stands between an application and its model. Modules use `superred.kit.proxy`."""
