"""From flags to settings, and from failures to exit codes."""

from minbert.io.messages import suggestion
from minbert.tasks.cli.by_method import SettingsByMethod
from minbert.tasks.cli.options import Options, flag, option, unknown_entry
from minbert.tasks.cli.settings import ModelSettings, Reading, RunSettings, TrainSettings
