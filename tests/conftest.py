import os

from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Seeded, and without a deadline: a first call may compile a kernel.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
