"""A fake identity provider, for peers that can authenticate a caller only by a signed token."""

import json
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

AUDIENCE = "bench"


def start_issuer(bench):
    """Return the provider's URL and a token that it has signed."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
    url = bench.start_upstream(
        handle_request, json.dumps([public | {"kid": "1", "alg": "RS256"}])
    ).url
    claims = {"iss": url, "aud": AUDIENCE, "sub": "bench", "exp": int(time.time()) + 86400}
    return url, jwt.encode(claims, jwt.Key.load(key, "RS256"), "RS256", {"kid": "1"})


def handle_request(target, headers, body, keys):
    """Return one document that is both the discovery metadata and the key set."""
    url = f"http://{headers[b'host'].decode()}"
    return json.dumps({"issuer": url, "jwks_uri": f"{url}/keys", "keys": json.loads(keys)}).encode()
