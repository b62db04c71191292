"""Tells another service how a run ended."""

import json
import urllib.parse
import urllib.request

from striate.pipeline.engine.result import Result

TIMEOUT_SECONDS = 10


def notify(url: str, result: Result) -> str | None:
    """Posts the result, with a `text` that chat services show. Returns what went wrong; that never fails a run."""
    text = result.decision or f"{result.name} failed: {result.error}"
    if result.promote_command:
        text += f"\nTo make it the champion, run: {result.promote_command}"
    # Escaped so that <!channel> in a file name does not notify a whole chat channel.
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body = {**result.as_json(), "findings": len(result.findings), "text": escaped}
    try:
        request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS).close()
    except Exception as error:  # its text may hold the URL, which is a secret
        cause = getattr(error, "code", type(error).__name__)
        return f"The webhook at {urllib.parse.urlsplit(url).hostname} was not delivered ({cause})."
    return None
