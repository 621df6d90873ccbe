"""Signs a request to Bedrock anew. The application's signature covers the proxy's address."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from yarl import URL

from superred.gateway.errors import FatalError
from superred.redaction import keep_secret

SIGNATURE_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")
_CREDENTIAL = re.compile(r"AWS4-HMAC-SHA256 Credential=(?P<key>[^/]*)/\d+/(?P<region>[\w-]+)/")
_REGION_IN_HOST = re.compile(r"\bbedrock-runtime(?:-fips)?\.([\w-]+)\.")


def signer(headers: Mapping[str, str]) -> re.Match[str] | None:
    """The `key` id and the `region` with which a request is signed, if it is."""
    return _CREDENTIAL.match(headers.get("authorization", ""))


def signature(method: str, url: str, body: bytes, region: str) -> dict[str, str]:
    """The headers that sign a request with this process's AWS credentials. It may block.

    They are good for Bedrock alone, whichever service the application has named.
    """
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

    try:
        if (found := _session().get_credentials()) is None:
            raise NoCredentialsError
        credentials = found.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise FatalError(
            f"the proxy must sign the application's call anew: {error}. Give superred AWS "
            "credentials, as in AWS_PROFILE, or a Bedrock API key in api_key_env"
        ) from None
    for secret in credentials.secret_key, credentials.token:
        keep_secret(secret)
    address = URL(url)  # As it is sent.
    named = _REGION_IN_HOST.search(address.host or "")
    request = AWSRequest(method, str(address), data=body)
    SigV4Auth(credentials, "bedrock", named[1] if named else region).add_auth(request)
    return dict(request.headers)


@cache
def _session() -> Any:
    from botocore.session import get_session

    return get_session()
