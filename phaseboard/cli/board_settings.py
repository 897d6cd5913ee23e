"""Reads the blackboard's Config, which is a plain record so that the engine needs no settings."""

from phaseboard.blackboard.config import Config
from phaseboard.contracts.settings import Settings


class BoardSettings(Settings, Config):
    """Each field of Config is the variable PHASEBOARD_<FIELD>."""
