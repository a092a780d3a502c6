"""The HTTP client, the listener and OIDC sign-in."""
