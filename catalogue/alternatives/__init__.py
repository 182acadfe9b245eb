"""Substitution rules, and the index of graded alternatives."""
