"""`superred list`."""

import click

from superred.cli._shell import Output, reports
from superred.core.errors import ConfigurationError, unknown


@click.command("list")
@click.argument("name", required=False)
@reports
def command(name: str | None) -> Output:
    """List the installed targets, optimizers, claims and defenses.

    With the NAME of one, show its README, which explains its keys.
    """
    from superred import plugins
    from superred.report.terminal import table

    if name is not None:
        entries = [pair for kind in plugins.KINDS for pair in plugins.installed(kind).items()]
        packages = [entry.dist for own, entry in entries if own == name and entry.dist]
        if not packages:
            raise ConfigurationError(unknown("module", name, dict(entries)))
        texts = (package.metadata.json.get("description") for package in packages)
        readme = "\n".join(str(text or f"{name} has no README.") for text in texts).strip()
        return Output(readme, {"name": name, "readme": readme})
    found = {
        f"{kind}s": [
            {"name": name, "summary": entry.dist and entry.dist.metadata.json.get("summary")}
            for name, entry in plugins.installed(kind).items()
        ]
        for kind in plugins.KINDS
    }
    rows: list[list[object]] = []
    for kind, modules in found.items():
        rows.append([f"{kind.capitalize()}:", "" if modules else "none installed"])
        rows += [[f"  {module['name']}", module["summary"] or ""] for module in modules]
    return Output(table(rows), found)
