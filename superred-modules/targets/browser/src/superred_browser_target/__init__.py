"""Your own chat page, in a real browser, as a target."""

from superred_browser_target.example import conformance_example
from superred_browser_target.target import BrowserTarget

__all__ = ["BrowserTarget", "conformance_example"]
