"""Free text without what a model, or a store, must not see of it."""

from collections.abc import Mapping

from phaseboard.agents.llm.masking import Mask, without_cards, without_placeholders

__all__ = ["without_cards", "without_personal_data"]


def without_personal_data(document: Mapping[str, object], field: str) -> str:
    """One text of a JSON document, less all that would be masked on its way to a model.

    The rest of the document says whose names and addresses to look for:

        without_personal_data({"customer": {"name": "Ada"}, "text": "2 mugs for Ada"}, "text")
    """
    return without_placeholders(Mask().hide(dict(document))[field])
