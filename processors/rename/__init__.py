from ._processor import RenameProcessor

__all__ = ["RenameProcessor"]
