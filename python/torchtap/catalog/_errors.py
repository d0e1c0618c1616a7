from torchtap._errors import Error


class CatalogError(Error):
    """A snapshot, a list or a query is unusable."""


class CatalogWarning(UserWarning):
    """Part of a list was not understood, or an answer may be incomplete."""
