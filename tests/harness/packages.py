"""Installs each package in a separate cache directory. Both functions raise FetchError."""

import sys
import zlib

from sidelane_cli.local.binaries import ensure_cached, run_package_manager


def install_from_pypi(name, version, extras="", extra_packages=(), python=None):
    """Return the `bin` directory of a virtual environment that contains the package `name`."""

    def install_package(directory):
        run_package_manager([python or sys.executable, "-m", "venv", directory], directory)
        run_package_manager(
            [directory / "bin/pip", "install", f"{name}{extras}=={version}", *extra_packages],
            directory,
        )

    # Unless `python` is set, the package runs on the same Python build as Sidelane.
    build = python or f"{zlib.crc32(sys.version.encode()):08x}"
    return ensure_cached(f"{name}-{version}-{build}", install_package) / "bin"


def install_from_npm(name, version, extra_packages=()):
    """Install the package `name` at `version`, and return its directory."""

    def install_package(directory):
        install = ["npm", "install", "--prefix", directory, "--ignore-scripts"]
        run_package_manager([*install, f"{name}@{version}", *extra_packages], directory)

    return (
        ensure_cached(f"{name.lstrip('@').replace('/', '-')}-{version}", install_package)
        / "node_modules"
        / name
    )
