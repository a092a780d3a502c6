from ._processor import PhysicalProcessor

__all__ = ["PhysicalProcessor"]
