"""Measurements of PAR. Run each from the top of the clone: python -m benchmarks.NAME"""
