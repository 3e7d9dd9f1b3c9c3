"""Ordinary schemas whose validation is expensive for some values."""

PASSWORD_PATTERN = r"(?=.*\d)(?=.*[A-Z]).{8,}"


def build_filter_schema(keyword="oneOf", **node_keywords):
    node = {"$ref": "#/$defs/node"}
    branches = [
        {
            "type": "object",
            "properties": {"op": {"const": operator}, "args": {"type": "array", "items": node}},
            "required": ["op", "args"],
        }
        for operator in ("and", "or", "not")
    ]
    leaf = {"type": "object", "properties": {"field": {"type": "string"}}, "required": ["field"]}
    definitions = {"node": {keyword: [*branches, leaf], **node_keywords}}
    return {"type": "object", "properties": {"filter": node}, "$defs": definitions}


def build_filter(depth, field):
    node = {"field": field}
    for _ in range(depth):
        node = {"op": "not", "args": [node]}
    return {"filter": node}


def build_password_schema(**keywords):
    password = {"type": "string", "pattern": PASSWORD_PATTERN, **keywords}
    return {"type": "object", "properties": {"note": {"type": "string"}, "password": password}}


def build_slow_compiling_schema(length=3000):
    definitions = {
        str(index): {
            "anyOf": [{"$ref": f"#/$defs/{index + 1}"}] * 2,
            "unevaluatedProperties": False,
        }
        for index in range(length)
    }
    return {"type": "object", "$ref": "#/$defs/0", "$defs": definitions | {str(length): {}}}
