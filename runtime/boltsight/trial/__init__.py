"""What a site's scanner finds on its own vehicles, by faults planted in sound passes. `run.py` has the method."""

from boltsight.trial.figures import Trial
from boltsight.trial.run import run_trial
from boltsight.trial.seeded_file import read_seeded
from boltsight.trial.sources import PassSource, Replayer

__all__ = ["PassSource", "Replayer", "Trial", "read_seeded", "run_trial"]
