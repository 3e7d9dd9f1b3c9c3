"""`python -m tests.benchmarks.corpus_service`: the forms service with fake lookups.

The public forms name third-party hosts, so they are never served with real lookups.
"""

import sys
from unittest.mock import patch

from sidelane_forms import service
from sidelane_runtime import lifecycle
from tests.harness.form_corpus import COPIES, build_fake_inventory

with patch.object(service, "DefaultLookups", return_value=build_fake_inventory(COPIES)):
    sys.exit(lifecycle.run_services({"forms": service.serve}))
