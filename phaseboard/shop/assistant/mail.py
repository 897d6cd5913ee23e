"""A customer's message, as text or as an email with its sender."""

from email import message_from_bytes, policy
from email.message import EmailMessage
from html.parser import HTMLParser
from typing import Any

from phaseboard import Invalid
from phaseboard.shop.imports.encoding import decode

MAX_MESSAGE_BYTES = 10_000_000


class _Text(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._shown = True

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._shown = tag not in ("script", "style", "title")
        self.pieces.append({"td": " ", "th": " ", "blockquote": "\n> "}.get(tag, ""))
        if tag in ("br", "div", "li", "p", "tr"):
            self.pieces.append("\n")

    def handle_endtag(self, tag: str) -> None:
        self._shown = True

    def handle_data(self, data: str) -> None:
        if self._shown:
            self.pieces.append(data.replace("\r", "").replace("\n", " "))


def read_text(raw: bytes) -> str:
    _require_small(raw)
    text, encoding = decode(raw) or ("", "")
    if not encoding or "\0" in text:
        raise Invalid("unreadable", "The file is not plain text. Save it as UTF-8.")
    return "\n".join(text.splitlines()).strip()


def read_email(raw: bytes) -> dict[str, Any]:
    """The `text` and `customer` of a draft. Anyone can forge a sender, so it gives no id."""
    _require_small(raw)
    try:
        message = message_from_bytes(raw.removeprefix(b"\xef\xbb\xbf"), policy=policy.default)
        part = message.get_body(("plain", "html"))
        if not (message["from"] and message["from"].addresses and isinstance(part, EmailMessage)):
            raise Invalid("invalid_email", "The email needs a From line and a part that is text.")
        content: Any = part.get_payload(decode=True)
        text = content.decode(part.get_content_charset("utf-8"))
        sender, subject = message["from"].addresses[0], message["subject"]
        attached = any(each.is_attachment() for each in message.walk())
    except (LookupError, ValueError, RecursionError) as error:
        problem = f"The email cannot be read: its encoding is broken ({type(error).__name__})."
        raise Invalid("invalid_email", problem) from None
    if part.get_content_subtype() == "html":
        parser = _Text()
        parser.feed(text)
        parser.close()
        text = "".join(parser.pieces)
    lines = [subject and f"Subject: {subject}", text.strip()]
    lines.append(attached and "(An attachment was not read.)")
    customer = {"name": _whole(sender.display_name), "email": _whole(sender.addr_spec)}
    return {"text": "\n".join(filter(None, lines)), "customer": customer}


def _require_small(raw: bytes) -> None:
    if len(raw) > MAX_MESSAGE_BYTES:
        raise Invalid("too_large", f"A message may take {MAX_MESSAGE_BYTES:,} bytes.")


def _whole(header: str) -> str:
    """The parser leaves a header's raw UTF-8 as escapes."""
    return header.encode(errors="surrogateescape").decode(errors="replace")
