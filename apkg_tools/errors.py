"""What can be wrong with a package."""


class PackageError(Exception):
    """A package or its source can't be used. `str()` is the whole message for a user."""


class PackageTooLarge(PackageError):
    """A package, or a part of it, is past a limit."""
