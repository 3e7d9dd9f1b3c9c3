"""Installs Node.js from conda-forge into the user's cache. As a script, prints its directory."""

from sidelane_cli.local.binaries import ensure_cached, install_from_conda_forge


def install_nodejs():
    """Return the directory that contains `node` and `npm`."""
    return (
        ensure_cached("nodejs-26", lambda path: install_from_conda_forge("nodejs>=26", path))
        / "bin"
    )


if __name__ == "__main__":
    print(install_nodejs())
