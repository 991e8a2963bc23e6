"""Encoders, memory cells and heads."""
