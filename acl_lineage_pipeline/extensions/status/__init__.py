from ._extension import StatusExtension

__all__ = ["StatusExtension"]
