"""Traces in other forms: the report page, Arrow tables, notebook tables and repro scripts."""
