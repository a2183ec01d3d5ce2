"""What you need to write a method of your own. docs/extending.md has an example of each kind."""

from minbert.tasks.cli import option
from minbert.tasks.debiasing.baselines.projection import project
from minbert.tasks.debiasing.eraser import Eraser
from minbert.tasks.debiasing.method import Method
from minbert.tasks.debiasing.registry import METHODS
from minbert.tasks.fixing.fix import Fix
from minbert.tasks.fixing.registry import FIXES

__all__ = ["FIXES", "METHODS", "Eraser", "Fix", "Method", "option", "project"]
