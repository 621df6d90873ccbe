"""The environment variables that lead the usual clients to the proxy."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from superred.gateway.transports import displaced_addresses
from superred.proxy.exchange import AS_GOOGLE, STAND_IN_KEY
from superred.proxy.settings import Proxy

# Each provider's own variable comes first. LangChain and litellm read the others.
_OPENAI = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
_ANTHROPIC = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")
# google-genai reads the first for Vertex too, unless the application's code chooses Vertex.
_GOOGLE = ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL")
_KEYS = (("OPENAI_API_KEY",), ("ANTHROPIC_API_KEY",), ("GEMINI_API_KEY", "GOOGLE_API_KEY"))
_PROVIDERS = {
    "openai": (_OPENAI, "https://api.openai.com/v1"),
    "anthropic": (_ANTHROPIC, "https://api.anthropic.com"),
}
_THIS_PROCESS = secrets.token_hex(16)
_replaced: dict[str, str | None] = {}
_users: list[Proxy] = []


def shared_run(proxy: Proxy) -> str:
    """What names every run of an application that has one address for them all."""
    return "" if proxy.port else _THIS_PROCESS


def variables(proxy: Proxy, port: int, run: str, own: Mapping[str, str]) -> dict[str, str]:
    """What to change in the environment `own`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(proxy.host, proxy.host)
    origin = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    address = "/".join(filter(None, (origin, proxy.token, run)))
    bypassed = ",".join(filter(None, (own.get("no_proxy") or own.get("NO_PROXY"), host)))
    return {
        **dict.fromkeys(_OPENAI, f"{address}/v1"),
        **dict.fromkeys((*_ANTHROPIC, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"), address),
        **dict.fromkeys(_GOOGLE, address + AS_GOOGLE),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), bypassed),
        **{names[0]: STAND_IN_KEY for names in _KEYS if not any(map(own.get, names))},
    }


@contextmanager
def in_this_process(proxy: Proxy | None) -> Iterator[None]:
    """Meanwhile, clients that are made in this process call `proxy`, but for superred's own."""
    if proxy is None:
        yield
        return
    from superred.proxy.server import lasting_socket

    port = proxy.port or lasting_socket(proxy.host).getsockname()[1]
    if not _users:
        for provider, (names, usual) in _PROVIDERS.items():
            displaced_addresses[provider] = next(filter(None, map(os.getenv, names)), usual)
    for name, value in variables(proxy, port, shared_run(proxy), os.environ).items():
        _replaced.setdefault(name, os.getenv(name))
        os.environ[name] = value
    _users.append(proxy)
    try:
        yield
    finally:
        _users.pop()
        if not _users:
            _restore()


def _restore() -> None:
    for name, value in _replaced.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    _replaced.clear()
    displaced_addresses.clear()
