"""Builds, signs, checks and unpacks APKG archives."""
