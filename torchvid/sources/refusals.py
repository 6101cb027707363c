"""Tells one forbidden file, which ``on_error`` may replace, from lost access, which every file would meet.

Storage answers both with the same HTTP status, so the difference shows only in the error's text, or in the URL itself.
"""

import base64
import re
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import parse_qsl

# The error codes and phrases of S3, Google Cloud Storage, Azure and CloudFront. Single words could be a file's name.
_EXPIRED = re.compile(
    r"ExpiredToken|TokenRefreshRequired|(?:request|signature|token|url|link) (?:has |is )?expired"
    r"|signed expiry time|not valid in the specified (?:key )?time frame",
    re.IGNORECASE,
)
_REFUSED_CREDENTIALS = re.compile(
    r"\b(?:SignatureDoesNotMatch|InvalidAccessKeyId|InvalidToken|InvalidSecurity|RequestTimeTooSkewed"
    r"|AuthorizationQueryParametersError|AuthenticationFailed|InvalidKey|Request is not valid yet)\b"
)
_REFUSED_ACCOUNT = re.compile(
    r"billing account|quota exceeded|exceeded the .{0,30}quota|rate limit|authentication scopes|provided scope"
    r"|organization's policy",
    re.IGNORECASE,
)
_POLICY_END = re.compile(rb'"DateLessThan"\s*:\s*{\s*"AWS:EpochTime"\s*:\s*"?(\d+)')
_CLOUDFRONT_TO_BASE64 = str.maketrans("-_~", "+=/")
# An `Expires` below this, which is in 2001, is a lifetime and not a date.
_EARLIEST_DATE = 10**9


def lost_access(words: str, query: str = "", now: float = 0) -> str | None:
    """The cause, if a refusal means that access is lost for all files, and otherwise None.

    ``words`` is the server's error text, ``query`` the URL's query string, and ``now`` the server's time.
    """
    if (end := _expiry(query)) is not None and end <= now:
        return f"the signed URL expired at {datetime.fromtimestamp(end, UTC):%Y-%m-%d %H:%M:%S} UTC; sign it again"
    if _EXPIRED.search(words):
        return "the server says that the signature or the token has expired; renew it"
    if match := _REFUSED_CREDENTIALS.search(words):
        return f"the storage refused the credentials ({match[0]})"
    if match := _REFUSED_ACCOUNT.search(words):
        return f"the storage refused the account ({match[0]})"
    return None


def _expiry(query: str) -> float | None:
    """When the signature in a query string ends, in seconds since 1970."""
    fields = {key.lower(): value for key, value in parse_qsl(query)}
    with suppress(ValueError, OverflowError):
        for prefix in ("x-amz-", "x-goog-"):  # version 4 of S3 and of Google Cloud Storage
            if f"{prefix}date" in fields and f"{prefix}expires" in fields:
                return _timestamp(fields[f"{prefix}date"]) + max(int(fields[f"{prefix}expires"]), 0)
        if "se" in fields and "sig" in fields:  # Azure, where the key that signed may end first
            return min(_timestamp(fields[key]) for key in ("se", "ske") if key in fields)
        if int(fields.get("expires", 0)) >= _EARLIEST_DATE:  # version 2 of both, and CloudFront's canned policy
            return int(fields["expires"])
        if end := _POLICY_END.search(base64.b64decode(fields.get("policy", "").translate(_CLOUDFRONT_TO_BASE64))):
            return int(end[1])
    return None


def _timestamp(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
