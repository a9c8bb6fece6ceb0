"""Keeps the deployed packages in the data folder."""
