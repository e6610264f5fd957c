"""Where a cluster takes jobs, and the token that it asks for."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from cluster.messages import JobError

_DASHBOARD_PORT, _DRIVERS_PORT = 8265, 6379
TOKEN_REMEDY = (
    "Run `ray get-auth-token` on the head, and put the token in RAY_AUTH_TOKEN, in the file that RAY_AUTH_TOKEN_PATH"
    " names, or in ~/.ray/auth_token."
)


@dataclass(frozen=True)
class Access:
    url: str
    token: str = field(repr=False)  # empty if there is none

    def conceal(self, text: str) -> str:
        return text.replace(self.token, "<token>") if self.token else text


def named_cluster(address: str | None) -> Access | None:
    """None if the user named none, or asked for a private one."""
    if address == "":
        raise JobError("the address is empty. Give one such as http://head:8265, or leave the option out.")
    address = address or os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS") or "local"
    return None if address == "local" else Access(dashboard_url(address), _token())


def dashboard_url(address: str) -> str:
    """RAY_ADDRESS often holds what drivers connect to. That stands for the dashboard's usual port on the same host."""
    if "@" in address:
        raise JobError(f"the address holds a user name or password, which Ray does not take. {TOKEN_REMEDY}")
    text = "127.0.0.1" if address == "auto" else address.strip()
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        host, port = parts.hostname, parts.port
        if not host or parts.scheme not in ("", "http", "https", "ray") or re.search(r"[^!-~]", text):
            raise ValueError
    except ValueError:
        raise JobError(f"{address!r} is no address of a Ray dashboard. Give one such as http://head:8265.") from None
    if parts.scheme.startswith("http"):
        return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
    if parts.scheme == "ray" or port in (None, _DRIVERS_PORT):
        port = _DASHBOARD_PORT
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _token() -> str:
    """From the places where Ray looks, in its order. Its own loader ends the process over a missing file."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return ""
    source, token = "RAY_AUTH_TOKEN", os.environ.get("RAY_AUTH_TOKEN", "")
    if not token:
        named = os.environ.get("RAY_AUTH_TOKEN_PATH")
        source = named or str(Path.home() / ".ray" / "auth_token")
        try:
            token = Path(source).read_text("utf-8-sig", errors="replace") if named or Path(source).exists() else ""
        except OSError as error:
            raise JobError(f"cannot read the token in {source}: {error.strerror}. {TOKEN_REMEDY}") from None
    if re.search(r"[^!-~]", token := token.strip()):
        raise JobError(f"{source} must hold the token alone, as plain text on one line. {TOKEN_REMEDY}")
    return token
