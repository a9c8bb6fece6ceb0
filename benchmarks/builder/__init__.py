"""The builder, on faults put into HumanEval. Run: make bench-builder"""
