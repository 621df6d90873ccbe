"""How an upload goes into a request."""

from collections.abc import Mapping
from typing import Any

from superred.kit.uploads import File

HOLDING_THE_FILE = ("upload", "upload_url")
UPLOAD_PLACEHOLDERS = (*HOLDING_THE_FILE, "upload_name")


def upload_values(file: File | None) -> dict[str, Any]:
    return {"upload": file, "upload_url": file.data_url, "upload_name": file.name} if file else {}


def multipart(fields: Mapping[str, str | File]) -> tuple[str, bytes]:
    """The content type and the body of a form with files."""
    import httpx

    parts: dict[str, Any] = {
        name: (value.name, value.data, value.media_type)
        if isinstance(value, File)
        else (None, value.encode(errors="replace"))
        for name, value in fields.items()
    }
    request = httpx.Request("POST", "/", files=parts)
    return request.headers["Content-Type"], request.read()
