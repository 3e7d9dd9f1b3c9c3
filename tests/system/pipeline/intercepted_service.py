"""`intercepted_service.py CALL_LOG serve NAME` runs a service with one more interceptor."""

import json
import sys
from pathlib import Path

from sidelane_cli.main import main
from sidelane_core.errors import ServiceError
from sidelane_tools.interceptors import INTERCEPTOR_FACTORIES


class RecordingInterceptor:
    """Appends each call to `call_log`, and rejects the tools listed in `CALL_LOG.denied`."""

    def __init__(self, call_log):
        self._call_log = call_log

    async def check_call(self, call):
        with self._call_log.open("a") as file:
            file.write(json.dumps([call.tool.name, call.target.name]) + "\n")
        if call.target.name in self._call_log.with_suffix(".denied").read_text().split():
            raise ServiceError("forbidden", "Denied by the interceptor.")


if __name__ == "__main__":
    interceptor = RecordingInterceptor(Path(sys.argv.pop(1)))
    INTERCEPTOR_FACTORIES.append(lambda runtime, catalog: interceptor)
    main()
