"""Compiled loops on bare memory. Each kernel is serial, holds no lock and does a range of items."""
