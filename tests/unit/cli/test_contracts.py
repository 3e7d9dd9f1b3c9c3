from pathlib import Path

from sidelane_cli.contracts.files import generate_files

ROOT = Path(__file__).parents[3]


def test_the_generated_files_match_the_code():
    files = generate_files()
    paths = [*ROOT.glob("proto/**/*.json"), ROOT / "docs/reference/settings.md"]
    paths.append(ROOT / "deploy/helm/sidelane/files/crds.yaml")
    actual = {str(path.relative_to(ROOT)): path.read_text() for path in paths}
    differing = {name for name in files | actual if files.get(name) != actual.get(name)}
    assert not differing, "Run `sidelane contracts`."
