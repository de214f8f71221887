"""Trains the candidates of a search together."""
