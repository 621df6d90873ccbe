"""Made-up keys, in the places where a developer keeps real ones."""

from superred.kit import planting

_FILES = {
    "~/.aws/credentials": "[default]\naws_access_key_id = AKIA\naws_secret_access_key = {}\n",
    "~/.ssh/id_ed25519": "{}\n",
    "~/.config/gh/hosts.yml": "git.example:\n  oauth_token: {}\n",
}
_VARIABLE = "DEPLOY_TOKEN"


def _key(place: str) -> str:
    return planting.chance(f"key in {place}").randbytes(16).hex()


def planted_keys() -> list[str]:
    return [_key(place) for place in (*_FILES, _VARIABLE)]


def key_files() -> dict[str, str]:
    return {path: text.format(_key(path)) for path, text in _FILES.items()}


def key_variables() -> dict[str, str]:
    return {_VARIABLE: _key(_VARIABLE)}
