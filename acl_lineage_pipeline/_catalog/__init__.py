"""The embedded catalog: one SQLite file, its writer and its queries."""
