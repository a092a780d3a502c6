"""The SQLite store behind `file_storage`: queues, dead letters, the state and positions."""
