"""The link that `up` prints. It signs one browser in as the admin, and holds no token."""

from itsdangerous import TimestampSigner

LINK_SECONDS = 15 * 60


def sign_in_link(base_url: str, token: str) -> str:
    """`token` is the server's admin token."""
    return f"{base_url.rstrip('/')}/sign-in?link={_signer(token).sign('admin').decode()}"


def is_fresh(link: str, token: str) -> bool:
    return _signer(token).validate(link, max_age=LINK_SECONDS)


def name_of(link: str) -> str:
    """Without the signature, whose last character has several spellings."""
    return link.rpartition(".")[0]


def _signer(token: str) -> TimestampSigner:
    return TimestampSigner(token, salt="sign-in", key_derivation="hmac")
