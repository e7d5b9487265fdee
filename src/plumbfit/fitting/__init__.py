"""The entry points that fit."""
