"""Runs an experiment's tasks on Ray.

The driver keeps the one scheduler and writes every record. Workers rebuild the modules from the
experiment file and carry out whole tasks. A coordinator holds the limits that they share.
"""

import os

from superred.core.errors import ConfigurationError
from superred.installing import how_to_install

# Ray reads these on import. Under `uv run` it would otherwise upload and reinstall the project.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")

try:
    import ray  # noqa: F401
except ImportError:
    raise ConfigurationError(f"--ray needs Ray. {how_to_install('.[ray]')}") from None

from superred.cluster.driver import Cluster

__all__ = ["Cluster"]
