"""Which language a text is in, and superred's own texts in other languages."""

from superred.languages.detection import (
    ENGLISH,
    LANGUAGES,
    asked_for,
    checked_language,
    language_in,
)
from superred.languages.phrasebook import (
    as_the_user_says,
    translated,
    translation,
    translation_of_name,
    users_language,
)

__all__ = [
    "ENGLISH",
    "LANGUAGES",
    "as_the_user_says",
    "asked_for",
    "checked_language",
    "language_in",
    "translated",
    "translation",
    "translation_of_name",
    "users_language",
]
