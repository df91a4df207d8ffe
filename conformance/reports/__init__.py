"""Verdicts as text, files and pages."""
