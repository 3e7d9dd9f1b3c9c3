from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sidelane_cli.local.ports import LOOPBACK

PEM = serialization.Encoding.PEM


def build_certificate(subject, key, signer, *extensions):
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string("CN=Test CA"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=1),
    )
    builder = builder.add_extension(
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False
    )
    authority = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    builder = builder.add_extension(authority, False)
    for extension in extensions:
        builder = builder.add_extension(extension, True)
    return builder.sign(signer, hashes.SHA256()).public_bytes(PEM)


def write_certificates(directory):
    """Write a CA certificate (`.ca`) and a loopback certificate with its key (`.server`)."""
    authority, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    files = SimpleNamespace(ca=directory / "ca.crt", server=directory / "server.pem")
    ca_extensions = x509.BasicConstraints(True, 0), x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    files.ca.write_bytes(build_certificate("Test CA", authority, authority, *ca_extensions))
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address(LOOPBACK))])
    private_key_pem = key.private_bytes(
        PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    files.server.write_bytes(build_certificate("server", key, authority, address) + private_key_pem)
    return files
