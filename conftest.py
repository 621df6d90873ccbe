import os
import sys

import pytest

# Imported first, or pytest would take the folder `superred/` for the package.
from superred import redaction
from superred.settings import private

# Tests start hundreds of processes, each of which would otherwise compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def pytest_xdist_auto_num_workers(config):
    """Many tests wait for servers, so four workers suit two cores. Chosen tests need none."""
    return 4 if config.args_source is config.ArgsSource.TESTPATHS else 0


@pytest.fixture(autouse=True)
def own_secrets():
    """Redaction is process-wide, and one test's guesses must not reach the next."""
    yield
    redaction._certain -= {value for value in redaction._certain if len(value) < 10}
    known = redaction._secrets.items()
    redaction._secrets = {value: secret for value, secret in known if value in redaction._certain}
    redaction._private = {}
    redaction._spared.clear()
    redaction.keep_url_secrets.cache_clear()
    redaction._keep_named.cache_clear()
    private._keep.cache_clear()
