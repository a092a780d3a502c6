from ._receiver import OtlpReceiver

__all__ = ["OtlpReceiver"]
