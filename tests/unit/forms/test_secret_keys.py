from sidelane_forms.redaction import mask_secret_keys


def test_strings_under_secret_like_keys_are_masked():
    secret = dict.fromkeys(["Password", "db_passwd", "apiKey", "ssh_private_key", "token"], "x")
    plain = dict.fromkeys(["key", "bypass", "private_key_file"], "x")
    masked = dict.fromkeys(secret, "**NOLOG**")
    assert mask_secret_keys({"rows": [secret | plain]}) == {"rows": [masked | plain]}
