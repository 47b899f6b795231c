"""Reads Landfall's API. It needs nothing of Airflow."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

TIMEOUT_SECONDS = 30


class LandfallAway(Exception):
    """Landfall did not answer. It may later."""


class LandfallRefusal(Exception):
    """Landfall understood, and said no."""


@dataclass(frozen=True)
class Client:
    url: str
    token: str = field(default="", repr=False)
    #: Read at each request, so that a new token takes effect.
    token_file: str = ""

    def get(self, *path: str, **query: str) -> dict[str, Any]:
        if not self.url.startswith(("http://", "https://")):
            raise LandfallRefusal("set `url` in the [landfall] section to Landfall's address")
        route = "/".join(quote(part, safe="") for part in path)
        request = Request(f"{self.url.rstrip('/')}/api/v1/{route}?{urlencode(query)}")
        try:
            request.add_unredirected_header("Authorization", f"Bearer {self._token()}")
            with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
                reply = json.load(response)
        except HTTPError as error:
            kind = LandfallAway if error.code >= 500 or error.code == 429 else LandfallRefusal
            raise kind(f"Landfall answered {error.code}: {_message(error)}") from None
        except (OSError, HTTPException, json.JSONDecodeError) as error:
            raise LandfallAway(f"cannot reach Landfall: {error}") from None
        if not isinstance(reply, dict):
            raise LandfallAway("what answered is not Landfall")
        return reply

    def items(self, *path: str, **query: str) -> Iterator[dict[str, Any]]:
        """Every item of a list, a page at a time."""
        while True:
            page = self.get(*path, limit="1000", **query)
            yield from page["items"]
            if not page["next"]:
                return
            query["cursor"] = page["next"]

    def _token(self) -> str:
        token = Path(self.token_file).read_text("utf-8-sig") if self.token_file else self.token
        # Otherwise the error of the HTTP library would quote it.
        if not (token.strip().isascii() and token.strip().isprintable()):
            raise LandfallRefusal("the token holds a line break or another stray character")
        return token.strip()


def _message(error: HTTPError) -> str:
    try:
        return str(json.load(error)["error"]["message"])
    except (OSError, ValueError, KeyError, TypeError):
        return str(error.reason)
