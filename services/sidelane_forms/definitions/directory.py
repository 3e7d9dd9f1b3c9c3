"""The operator's forms directory, reloaded whenever one of its files changes."""

import asyncio
import logging
from pathlib import Path
from time import monotonic

from sidelane_forms.definitions.loader import FormDefinitions, find_files, load_definitions

log = logging.getLogger(__name__)

FileVersion = tuple[int, int, int] | None


class FormsDirectory:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._definitions = FormDefinitions()
        self._file_versions: dict[Path, FileVersion] = {}
        self._next_check_at = 0.0
        self._lock = asyncio.Lock()

    async def get_definitions(self) -> FormDefinitions:
        if self.path and monotonic() >= self._next_check_at:
            async with self._lock:
                if monotonic() >= self._next_check_at:
                    await asyncio.to_thread(self._reload_if_changed, self.path)
        return self._definitions

    def _reload_if_changed(self, path: Path) -> None:
        started_at = monotonic()
        configs, files = find_files(path)
        file_versions = {
            file: _get_file_version(file)
            for file in (*configs, *files, *self._definitions.vars_files)
        }
        scan_seconds = monotonic() - started_at
        if file_versions != self._file_versions:
            self._definitions, self._file_versions = load_definitions(path), file_versions
            for problem in self._definitions.errors:
                log.warning("%s:%d: %s", *problem)
        # A small directory is scanned on nearly every call, a large one at least once per second.
        self._next_check_at = monotonic() + min(scan_seconds * 10, 1)


def _get_file_version(file: Path) -> FileVersion:
    try:
        file_stat = file.stat()
    except OSError:
        return None
    return file_stat.st_ino, file_stat.st_size, file_stat.st_ctime_ns
