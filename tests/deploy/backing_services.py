"""NATS and MongoDB configured as the manual describes: with TLS and least privilege."""

import subprocess
import sys

from sidelane_cli.local import binaries
from sidelane_cli.local.data_directory import generate_password
from sidelane_cli.local.mongo import MongoServer, connect_to_mongo
from sidelane_cli.local.ports import LOOPBACK, find_free_port
from sidelane_cli.local.processes import ChildProcess, wait_until_ready
from tests.harness.certificates import write_certificates
from tests.harness.deploy_tools import SERVICES, generate_secrets


def start_backing_services(group, directory):
    """Start NATS and MongoDB, and return the Secrets that the chart references."""
    generated_secrets, tls = generate_secrets(), write_certificates(directory)
    keys = {
        "admin-key": generated_secrets["SIDELANE_ADMIN_KEY"],
        "encryption-keys": generated_secrets["SIDELANE_ENCRYPTION_KEYS"],
        "mongodb-url": _start_mongodb(group, directory, tls, generated_secrets["MONGODB_PASSWORD"]),
    }
    address = _start_nats(group, directory, tls, generated_secrets)
    for service in SERVICES:
        password = generated_secrets[f"NATS_PASSWORD_{service.upper().replace('-', '_')}"]
        keys[f"nats-url-{service}"] = f"tls://{service}:{password}@{address}"
    return {"keys": keys, "ca": {"ca.crt": tls.ca.read_text()}}


def generate_nats_accounts():
    command = [sys.executable, "-m", "sidelane_cli", "nats-accounts"]
    return subprocess.check_output(command, text=True)


def _start_nats(group, directory, tls, passwords):
    address, config = f"{LOOPBACK}:{find_free_port()}", directory / "nats.conf"
    config.write_text(
        f'listen: "{address}"\njetstream {{ store_dir: "{directory}" }}\n'
        f'tls {{ cert_file: "{tls.server}", key_file: "{tls.server}" }}\n{generate_nats_accounts()}'
    )
    command = [binaries.find_nats_server(), "--config", config]
    nats = ChildProcess(group, "nats", command, passwords, directory / "nats.log")
    nats.start()
    wait_until_ready("NATS", lambda: "Server is ready" in nats.log.read_text(), [nats])
    return address


def _start_mongodb(group, directory, tls, password):
    port = find_free_port()
    server = MongoServer(group, directory / "mongodb", port, generate_password())
    # Only this setup connects without TLS. The services' URL requires it.
    server.child.command += ["--tlsMode", "allowTLS", "--tlsCertificateKeyFile", tls.server]
    server.child.command += ["--tlsCAFile", tls.ca, "--tlsAllowConnectionsWithoutCertificates"]
    server.child.start()
    server.wait_until_ready()
    with connect_to_mongo(server.build_url()) as client:
        client.sidelane.command("createUser", "app", pwd=password, roles=["readWrite", "dbAdmin"])
    return f"mongodb://app:{password}@{LOOPBACK}:{port}/sidelane?tls=true"
