"""Users' text on a terminal."""


def printable(text: str) -> str:
    """Escapes what a terminal would act on, or hide."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
