import pytest

from sidelane_validation.users import StoredCredential

LOCAL_HOSTS = ["", "localhost", "127.0.0.1", "127.8.0.1", "::1", "[::1]", "/run/postgresql"]
REMOTE_HOSTS = ["db.internal", "10.0.0.5", "fd00::1", "127.0.0.1.example", "/run/pg,db.internal"]


@pytest.mark.parametrize("host", LOCAL_HOSTS + REMOTE_HOSTS)
def test_tls_depends_on_the_host_unless_secure_is_set(host):
    assert StoredCredential(name="db", host=host).requires_tls() == (host in REMOTE_HOSTS)
    for secure in True, False:
        assert StoredCredential(name="db", host=host, secure=secure).requires_tls() is secure
