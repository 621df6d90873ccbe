"""Every installed module keeps the contracts, and the conventions too."""

import pytest

from superred import plugins
from superred.testing import check_module

MODULES = [(kind, name) for kind in plugins.KINDS for name in plugins.installed(kind)]
# It loads too many pages for this suite. `.ci/installs` checks it.
MODULES = [module for module in MODULES if module != ("target", "browser")]


@pytest.mark.parametrize(("kind", "name"), MODULES)
async def test_module_conforms(kind, name):
    report = await check_module(kind, name)
    assert not report.having("failed", "not run", "warned"), str(report)
    assert "can be violated" not in {finding.check for finding in report.having("skipped")}
