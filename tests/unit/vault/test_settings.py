import base64
import random

import pytest

from sidelane_vault.settings import VaultSettings


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_encryption_key_decodes_in_either_alphabet_without_a_warning(encode):
    generator = random.Random(1)
    for _ in range(50):
        key = generator.randbytes(32)
        text = encode(key).decode()
        assert VaultSettings(encryption_keys=f"{text}, {text.rstrip('=')}").keys == [key, key]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"transit_url": "https://vault.test"}, "exactly one of"),
        ({"transit_token": "token"}, "exactly one of"),
        ({"transit_url": "vault.test:8200"}, "http or https URL"),
        ({"transit_key": "../sys"}, "pattern"),
        ({"transit_token": "a\nb"}, "printable ASCII"),
        ({"transit_ca_file": __file__}, "PEM format"),
        ({"transit_decrypt_only": True}, "needs SIDELANE_ENCRYPTION_KEYS"),
    ],
)
def test_invalid_transit_settings_are_rejected(fields, expected):
    with pytest.raises(ValueError, match=expected):
        VaultSettings(**fields)
