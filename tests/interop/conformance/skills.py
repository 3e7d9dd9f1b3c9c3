"""One skill with a subdirectory, for the suite's scenarios of the Skills extension."""

import hashlib

_ROOT = "skill://refunds"
_FRONTMATTER = {"name": "refunds", "description": "How to refund an order."}
_MANIFEST = "---\nname: refunds\ndescription: How to refund an order.\n---\nRead notes/limits.md.\n"
FILES = {
    f"{_ROOT}/SKILL.md": {"mimeType": "text/markdown", "text": _MANIFEST},
    f"{_ROOT}/notes/limits.md": {"mimeType": "text/markdown", "text": "At most 30 days."},
}
MANIFEST_RESOURCE = {"uri": f"{_ROOT}/SKILL.md", "mimeType": "text/markdown", **_FRONTMATTER}
SKILL = {
    "uri": MANIFEST_RESOURCE["uri"],
    "frontmatter": _FRONTMATTER,
    "resources": [
        {
            "uri": uri,
            "digest": f"sha256:{hashlib.sha256(file['text'].encode()).hexdigest()}",
            "size": len(file["text"]),
        }
        for uri, file in FILES.items()
    ],
}
DIRECTORIES = {
    _ROOT: [
        MANIFEST_RESOURCE,
        {"uri": f"{_ROOT}/notes", "name": "notes", "mimeType": "inode/directory"},
    ],
    f"{_ROOT}/notes": [{"uri": f"{_ROOT}/notes/limits.md", "name": "limits.md"}],
}
