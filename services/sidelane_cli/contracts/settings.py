"""Generates the settings page from the settings classes."""

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Iterator

from pydantic import SecretStr
from pydantic.fields import FieldInfo
from pydantic_settings import BaseSettings

from sidelane_contracts.services import SERVICES, STANDALONE_SERVICES, get_package_name

_PAGE_HEADER = """# Settings

Settings are environment variables. A bad value stops the service at start, with a line that names
it. Spans are exported over OTLP/HTTP when `OTEL_EXPORTER_OTLP_ENDPOINT` is set; the other standard
`OTEL_*` variables apply. `sidelane contracts` writes this page from the code.
"""
_HEADINGS = {"runtime": "Every service", "egress": "Services that call out", "cli": "sidelane up"}


def render_settings_page() -> str:
    importlib.import_module("sidelane_cli.local.settings")
    for service in *SERVICES, *STANDALONE_SERVICES:
        package = importlib.import_module(get_package_name(service))
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    sections: dict[str, dict[str, FieldInfo]] = defaultdict(dict)
    for settings in sorted(
        _iter_subclasses(BaseSettings), key=lambda subclass: subclass.__module__
    ):
        package_name = settings.__module__.partition(".")[0]
        if package_name.startswith("sidelane_"):
            sections[package_name.removeprefix("sidelane_")] |= settings.model_fields
    lines = [_PAGE_HEADER]
    for name in sorted(sections, key=lambda name: (name != "runtime", name != "egress", name)):
        heading = _HEADINGS.get(name, name.replace("_", "-"))
        lines += f"## {heading}\n", "| Variable | Default | Meaning |", "|---|---|---|"
        lines += [*(_render_row(*field) for field in sections[name].items()), ""]
    return "\n".join(lines)


def _iter_subclasses(base: type[BaseSettings]) -> Iterator[type[BaseSettings]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _iter_subclasses(subclass)


def _render_row(name: str, field: FieldInfo) -> str:
    alias = field.validation_alias
    variable = alias if isinstance(alias, str) else f"SIDELANE_{name.upper()}"
    if field.is_required():
        default = "required"
    elif field.default in (None, "", (), []) or isinstance(field.default, SecretStr):
        default = "none"
    else:
        default = (
            f"`{str(field.default).lower() if type(field.default) is bool else field.default}`"
        )
    return f"| `{variable}` | {default} | {field.description} |"
