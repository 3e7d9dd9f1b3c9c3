"""The content blocks and schemas that the suite's scenarios expect."""

import base64
import io
import wave

# One grey pixel.
GIF = base64.b64encode(
    b"GIF89a\1\0\1\0\x80\0\0\x80\x80\x80\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"
).decode()
IMAGE = {"type": "image", "data": GIF, "mimeType": "image/gif"}
TEXT = {"type": "text", "text": "Some text."}
RESOURCE = {
    "type": "resource",
    "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "A note."},
}
ALL_KEYWORDS_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "string"}},
    "properties": {"address": {"$ref": "#/$defs/address"}, "pickup": {"type": "boolean"}},
    "allOf": [{"anyOf": [{"required": ["address"]}, {"required": ["pickup"]}]}],
    "if": {"required": ["pickup"]},
    "then": {"maxProperties": 1},
    "else": {"required": ["address"]},
    "additionalProperties": False,
}
PARAM_HEADER_SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "x-mcp-header": "City"}},
}
DEFAULT_VALUE_FIELDS = {
    "name": {"type": "string", "default": "John Doe"},
    "age": {"type": "integer", "default": 30},
    "score": {"type": "number", "default": 95.5},
    "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    "verified": {"type": "boolean", "default": True},
}
_OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
_TITLED_OPTIONS = [{"const": f"value{index}", "title": f"Value {index}"} for index in (1, 2, 3)]
ENUM_FIELDS = {
    "untitledSingle": _OPTIONS,
    "titledSingle": {"type": "string", "oneOf": _TITLED_OPTIONS},
    "legacyEnum": {"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    "untitledMulti": {"type": "array", "items": _OPTIONS},
    "titledMulti": {"type": "array", "items": {"anyOf": _TITLED_OPTIONS}},
}


def build_silent_audio():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(b"\x80" * 8)
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": "audio", "data": data, "mimeType": "audio/wav"}
