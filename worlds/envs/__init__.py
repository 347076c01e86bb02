"""Adapters that expose jostle's worlds as Gymnasium and PettingZoo environments."""
