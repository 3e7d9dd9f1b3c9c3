"""The document cipher, with a fake vault and keyring."""

import base64
import hashlib
import random
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from bson import Binary

from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Secret
from sidelane_runtime.encryption import cipher as cipher_module
from sidelane_runtime.encryption.cipher import DocumentCipher
from sidelane_runtime.mongo.database import get_utc_now


def derive_key(org, version, create):
    return Secret(base64.b64encode(hashlib.sha256(f"{org}/{version}".encode()).digest()).decode())


def create_cipher(keyring):
    vault, tasks = SimpleNamespace(fetch_organization_key=AsyncMock(side_effect=derive_key)), Mock()
    collection = SimpleNamespace(find_one=AsyncMock(return_value=keyring))
    cipher = DocumentCipher(SimpleNamespace(collection=lambda *_: collection), vault, tasks)
    return cipher, vault.fetch_organization_key, tasks


def build_keyring(delay=timedelta()):
    return {"keys": ["digest", "first"], "encrypts_from": get_utc_now() + delay}


async def test_round_trips_call_the_vault_once():
    cipher, fetch_key, _ = create_cipher(build_keyring())
    generator = random.Random(1)
    for size in range(100):
        data = generator.randbytes(size)
        ciphertext = (await cipher.get_encryptor("a")).encrypt_bytes(data, "runs", size)
        assert await cipher.decrypt_bytes("a", ciphertext, "runs", size) == data
    assert fetch_key.await_count == 1


async def test_another_organization_context_or_byte_is_rejected():
    cipher, *_ = create_cipher(build_keyring())
    ciphertext = (await cipher.get_encryptor("a")).encrypt_bytes(b"data", "runs", "1")
    cases = [("b", ciphertext, "1"), ("a", ciphertext, "2")]
    for index in range(len(ciphertext)):
        modified = bytearray(ciphertext)
        modified[index] ^= 1
        cases += [("a", Binary(bytes(data), 0x80), "1") for data in (modified, ciphertext[:index])]
    for org, value, run_id in cases:
        with pytest.raises(ServiceError, match="cannot be decrypted"):
            await cipher.decrypt_bytes(org, value, "runs", run_id)


@pytest.mark.parametrize("keyring", [None, {"keys": ["a", "b"]}, build_keyring(timedelta(days=1))])
async def test_plaintext_is_stored_until_encryption_starts(keyring):
    cipher, fetch_key, _ = create_cipher(keyring)
    encryptor = await cipher.get_encryptor("a")
    assert (encryptor.format, encryptor.encrypt_text("text", "runs")) == (1, "text")
    assert await cipher.decrypt_bytes("a", "text", "runs") == b"text"
    fetch_key.assert_not_awaited()


async def test_outage_after_a_rotation_uses_the_earlier_key_and_never_plaintext():
    cipher, fetch_key, tasks = create_cipher(keyring := build_keyring())
    await cipher.get_encryptor("a")
    keyring["keys"].append("second")
    _, refresh_cache = tasks.spawn_periodic.call_args.args
    await refresh_cache()

    fetch_key.side_effect = ServiceError("unavailable", "The vault is stopped.")
    assert (await cipher.get_encryptor("a")).version == 1
    with pytest.raises(ServiceError):
        await cipher.get_encryptor("b")
    fetch_key.side_effect = derive_key
    assert (await cipher.get_encryptor("a")).version == 2


async def test_vault_that_lost_its_root_key_is_an_outage():
    writer, *_ = create_cipher(build_keyring())
    ciphertext = (await writer.get_encryptor("a")).encrypt_bytes(b"data", "runs")
    cipher, fetch_key, _ = create_cipher(build_keyring())
    fetch_key.side_effect = ServiceError("no_encryption_key", "There is no key.")

    for operation in cipher.get_encryptor("a"), cipher.decrypt_bytes("a", ciphertext, "runs"):
        with pytest.raises(ServiceError, match="SIDELANE_ENCRYPTION_KEYS") as raised:
            await operation
        assert raised.value.code == "unavailable"


async def test_replica_with_a_slow_clock_encrypts_once_it_has_read_ciphertext():
    writer, *_ = create_cipher(build_keyring())
    ciphertext = (await writer.get_encryptor("a")).encrypt_bytes(b"input", "runs")
    cipher, *_ = create_cipher(build_keyring(timedelta(days=1)))
    assert not await cipher.is_enabled()

    await cipher.decrypt_bytes("a", ciphertext, "runs")

    assert isinstance((await cipher.get_encryptor("a")).encrypt_text("result", "runs"), Binary)


async def test_least_recently_used_key_is_evicted(monkeypatch):
    monkeypatch.setattr(cipher_module, "MAX_CACHED_KEYS", 2)
    cipher, fetch_key, _ = create_cipher(build_keyring())
    for org in "abacab":
        await cipher.get_encryptor(org)
    assert [call.args[0] for call in fetch_key.await_args_list] == list("abcb")
