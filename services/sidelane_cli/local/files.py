import os
from pathlib import Path


def write_private_file(path: Path, text: str) -> None:
    """Replace `path` with `text` atomically, with mode 600."""
    temporary_path = path.with_name(f"{path.name}.new")
    with open(temporary_path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)
