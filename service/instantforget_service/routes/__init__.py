"""Thin routes over `Service`, one module for each group."""
