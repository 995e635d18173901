"""The settings of every command, from a YAML file and flags."""

from boltsight.config.loading import load_config
from boltsight.config.settings import Config

__all__ = ["Config", "load_config"]
