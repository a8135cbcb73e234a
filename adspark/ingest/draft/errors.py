"""What `init` says when the logs don't tell."""

from adspark.errors import InputError


def cannot_tell(reason: str, key: str, value: str = "COLUMN") -> InputError:
    return InputError(f"{reason} Say which with --set {key}={value}.")
