"""Reading SQL: the lexer, the values in a statement, and its lineage."""
