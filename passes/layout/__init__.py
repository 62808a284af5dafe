"""Layouts of tiles over threads and in LDS, as plain data apart from any IR."""
