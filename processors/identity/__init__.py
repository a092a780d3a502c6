from ._processor import IdentityProcessor

__all__ = ["IdentityProcessor"]
