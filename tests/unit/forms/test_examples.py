from pathlib import Path

import sidelane_cli
from sidelane_forms.definitions.loader import load_definitions
from sidelane_forms.lookups.default import DefaultLookups

EXAMPLES = Path(sidelane_cli.__file__).parent / "demo/forms"


def test_demo_forms_load_without_warnings_and_resolve(async_runner, form_driver):
    definitions, lookups = load_definitions(EXAMPLES), DefaultLookups(None, None, [EXAMPLES])
    assert (definitions.errors, definitions.warnings) == ([], [])
    server = async_runner(
        form_driver.resolve_form(definitions.forms["New server"], {"site": "Amsterdam"}, lookups)
    )
    assert server.extravars["server"] == {
        "site": "ams",
        "name": "ams-web03.example.com",
        "memory_gb": 4,
    }
    values = {"team": "ops", "members": [{"login": "ann", "password": "twelve letters"}]}
    team = async_runner(form_driver.resolve_form(definitions.forms["New team"], values))
    member = {"login": "ann", "email": "ann@ops.example.com", "password": "********"}
    assert team.is_complete and team.masked_extravars == {"team": "ops", "members": [member]}
