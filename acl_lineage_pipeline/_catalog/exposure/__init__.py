"""The gate: where data that is withheld from a role ends up in the clear."""
