"""One module for each kind of `request`, whose `KIND` is a `RequestKind`."""
