"""Scenes, constants and observation layout that the `traffic` and `metadrive` worlds share."""
