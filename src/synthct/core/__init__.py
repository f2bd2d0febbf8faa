"""The types, errors and rules that every other layer shares."""
