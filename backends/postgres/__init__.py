"""A memory in PostgreSQL, encrypted on this side. Imported only when one is configured."""
