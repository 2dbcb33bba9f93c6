"""Exchanges between the workers of one fit."""
