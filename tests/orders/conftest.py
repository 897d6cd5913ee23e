import pytest

from phaseboard.shop.imports.files import Options, read_orders


@pytest.fixture
def saved(tmp_path):
    """Save text or bytes as a file, and give its path."""

    def save(content, name="orders.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(saved):
    """The entries of a file with this content, in euros and on invoice unless told otherwise."""

    def entries(content, name="orders.csv", **options):
        options = Options(**{"currency": "EUR", "payment": "invoice", **options})
        return list(read_orders(saved(content, name), options))

    return entries
