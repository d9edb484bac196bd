"""The model file: a zip of JSON and numbers, as docs/model-file.md specifies it."""

from bayesnb.storage.file import read, write

__all__ = ["read", "write"]
