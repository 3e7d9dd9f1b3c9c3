"""Imports every OpenAPI document in a directory, and validates sampled requests against it.

Run `./run python -m tests.interop.openapi_corpus DIRECTORY`. It previews each import on a real
gateway and renders the requests in this process, so no API is called.
"""

import contextlib
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from sidelane_core.errors import ServiceError
from sidelane_core.yaml_parser import parse_yaml
from sidelane_validation.connector import ApiConnector
from sidelane_validation.parameters import check_argument_locations
from tests.harness import Stack
from tests.harness.servers import start_servers
from tests.interop.openapi_corpus.samples import generate_value
from tests.interop.openapi_corpus.validation import RequestValidator

BASE_URL = "https://api.example"
SAMPLES_PER_DOCUMENT = 20


def render_sample(connector, rng):
    """Return a request for arguments that `connector` accepts, or None if none were found."""
    compiled, schema = connector.compiled, connector.parameters
    for optional_rate in 1, 0.7, 0.5, 0.5, 0.3, 0.3, 0.1, 0, 0, 0:
        arguments = generate_value(schema, schema, rng, optional_rate)
        if compiled.parameters.is_valid(arguments):
            with contextlib.suppress(ServiceError):
                locations = compiled.compiler.locations["argument"]
                check_argument_locations("tool", locations, compiled.parameters.required, arguments)
                return compiled.render_request({"argument": arguments})
    return None


def measure_document(api, path, counts):
    text = path.read_text()
    body = {"document": text, "base_url": BASE_URL, "preview": True}
    response = api.post("/api_connectors/import", json=body, timeout=600)
    counts["documents"] += 1
    if not response.is_success:
        counts["rejected documents"] += 1
        print(f"REJECTED {path.name}: {response.json()['detail']}")
        return
    report, document, rng = response.json(), parse_yaml(text).value, random.Random(path.name)
    counts["Swagger documents"] += "swagger" in document
    counts["operations"] += len(report["imported"]) + len(report["skipped"])
    counts["imported"] += len(report["imported"])
    counts["imported with a warning"] += sum(
        any("give security" not in warning for warning in entry["warnings"])
        for entry in report["imported"]
    )
    for entry in report["skipped"]:
        print(f"SKIPPED {path.name} {entry['operation']}: {entry['reason']}")
    validator, sample_count = (
        RequestValidator(document),
        min(SAMPLES_PER_DOCUMENT, len(report["imported"])),
    )
    for entry in rng.sample(report["imported"], sample_count):
        request = render_sample(ApiConnector.model_validate(entry["connector"]), rng)
        if request is None:
            counts["operations without a sample"] += 1
            print(f"NO SAMPLE {path.name} {entry['operation']}")
        elif errors := list(validator.iter_errors(entry["operation"], request, BASE_URL)):
            counts["invalid requests"] += 1
            print(f"INVALID {path.name} {entry['operation']}: {errors[0]}")
        else:
            counts["valid requests"] += 1


def main():
    counts = Counter()
    with contextlib.ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        for name in "servers", "stack":
            (directory / name).mkdir()
        servers = cleanup.enter_context(start_servers(directory / "servers"))
        stack = Stack(servers, directory / "stack", ["gateway", "vault"], {})
        cleanup.callback(stack.close)
        api = cleanup.enter_context(stack.create_organization_client())
        for path in sorted(Path(sys.argv[1]).iterdir()):
            measure_document(api, path, counts)
    for name, count in counts.items():
        print(f"{count:>7} {name}")


if __name__ == "__main__":
    main()
