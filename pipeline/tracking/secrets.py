"""Keeps the credentials in URIs out of logs, params and reports."""

import re

USER_INFO = re.compile(r"(?<=://)[^/\s]+@")
SECRET_PARAMETER = re.compile(
    r"((?:[?&;]|(?<!\S)--)[\w-]*(?:password|pwd|token|secret|key|sig)[\w-]*=)[^&;\s]+", re.IGNORECASE
)


def redact(text: str) -> str:
    return SECRET_PARAMETER.sub(r"\1", USER_INFO.sub("", text))
