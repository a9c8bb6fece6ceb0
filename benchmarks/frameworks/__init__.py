"""Agents on LangGraph, Pydantic AI and pandas, beside a uvicorn process with the same code."""
