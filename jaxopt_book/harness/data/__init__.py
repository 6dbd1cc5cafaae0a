"""From what users have on disk to arrays in memory, one file format a module."""
