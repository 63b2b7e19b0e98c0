"""Descriptions of models. Each class here has a module of the same name on both sides."""
